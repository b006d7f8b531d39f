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
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          # cargo cannot fetch from a shallow clone, and one check uses this as a git URL.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
