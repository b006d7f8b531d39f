#!/usr/bin/env bash
# Uses withy from outside the checkout, in each way that a user would. The git URL gives what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh

checkout=$PWD
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$checkout/target/packages

# ask REQUEST REPLY COMMAND...: starts a server that prints `listening on ADDR`, sends it a line, checks the
# first line of its reply, and stops it. It must exit with $status, or with 0.
ask() {
  local line reply ended
  exec 3< <(exec "${@:3}")
  server=$!
  read -r -t 60 line <&3
  exec 4<>"/dev/tcp/127.0.0.1/${line##*:}"
  echo "$1" >&4
  read -r -t 60 reply <&4
  exec 4>&-
  [ "$reply" = "$2" ] || fail "$3 answered \"$1\" with \"$reply\""
  kill "$server"
  wait "$server" && ended=0 || ended=$?
  server=
  [ "$ended" = "${status:-0}" ] || fail "$3 exited with $ended"
}

# readme_server N: the README's Nth Rust block, as a server that `ask` can use.
readme_server() {
  local block early=
  block=$(awk -v wanted="$1" '/^```/ { inside = /^```rust/ && ++count == wanted; next } inside' "$checkout/README.md")
  sed -E 's/TcpListener::bind\("127.0.0.1:[0-9]+"\)\?/announced(TcpListener::bind("127.0.0.1:0")?)/' <<<"$block"
  # A server that handles signals must do so before anyone knows of it.
  [[ $block != *termination* ]] || early='withy::os::termination().unwrap();'
  echo "fn announced(it: TcpListener) -> TcpListener {
          $early
          println!(\"listening on {}\", it.local_addr().unwrap());
          it
        }"
}

# try_crate NAME MANIFEST: builds the README's echo and HTTP servers, with this end to their manifest.
try_crate() {
  cargo new --quiet --vcs none "$scratch/$1"
  cd "$scratch/$1"
  echo "$2" >>Cargo.toml
  mkdir src/bin
  readme_server 1 >src/main.rs
  readme_server 2 >"src/bin/$1-http.rs"
  cargo build --quiet
  ask hello hello "$CARGO_TARGET_DIR/debug/$1"
  # It leaves SIGTERM alone.
  status=143 ask $'GET / HTTP/1.0\r\n\r' $'HTTP/1.0 200 OK\r' "$CARGO_TARGET_DIR/debug/$1-http"
  ! cargo tree --prefix none | grep -E '^(axum|clap|env_logger|loom|postgres|withy-harness|withy-patch) ' ||
    fail "a user of withy compiles the crates above, which only its demos and tests need"
  ! cargo tree --prefix none --package withy | grep -E '^(httparse|hyper|tokio) ' ||
    fail "a user of withy alone compiles the crates above, which only withy-http needs"
  ! cargo tree --prefix none --edges features --invert tokio | grep '^tokio feature "rt"' ||
    fail "withy-http compiles tokio's runtime, which it must do without"
  cd "$checkout"
}

try_crate from-git "withy = { git = \"file://$checkout\" }
withy-http = { git = \"file://$checkout\" }"

cargo install --quiet --debug --root "$scratch" --git "file://$checkout" withy --example fib
ask 10 55 "$scratch/bin/fib" --listen 127.0.0.1:0

rm -rf "$CARGO_TARGET_DIR/package"
cargo package --quiet --workspace --exclude withy-harness --no-verify --allow-dirty
manifest=$'withy = "*"\nwithy-http = "*"\n[patch.crates-io]'
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
  folder=$(basename "$crate" .crate)
  tar --extract --touch --file "$crate" --directory "$scratch"
  [ -s "$scratch/$folder/LICENSE-MIT" ] && [ -s "$scratch/$folder/LICENSE-APACHE" ] || fail "$folder has no licences"
  [[ $folder = withy-patch-* ]] || manifest+=$'\n'"${folder%-*} = { path = \"$scratch/$folder\" }"
done
try_crate from-packages "$manifest"
