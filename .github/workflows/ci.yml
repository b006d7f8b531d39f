name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # cargo cannot fetch from a shallow clone, and one check uses this as a git URL.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  windows:
    runs-on: windows-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --examples
      - run: >-
          cargo test --workspace --exclude withy-patch --no-fail-fast --test core --test sync --test io
          --test stress --test sockets --test servers --test libraries --test server

  # The other tests read /proc.
  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --examples
      - run: cargo test --doc -p withy -p withy-runtime -p withy-net -p withy-os
