#!/usr/bin/env bash
# Uses withy from outside the checkout, in each way that a user would, and on each platform that can run here.
# The git URL gives what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
source .ci/windows.sh
source .ci/musl.sh

checkout=$PWD
scratch=$(mktemp -d)
server= database=
trap 'kill $server 2>/dev/null || true; [ -z "$database" ] || as_database pg_ctl stop -s -m immediate; rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$checkout/target/packages CARGO_PROFILE_DEV_DEBUG=false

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

# Runs one of PostgreSQL's programs on the scratch database. They refuse to run as root.
as_database() {
  local programs=(/usr/lib/postgresql/*/bin) as_user=()
  [ "$(id -u)" != 0 ] || as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
  (cd / && PGDATA=$scratch/database/data "${as_user[@]}" "${programs[-1]}/$1" "${@:2}")
}

# Serves an empty database on a Unix socket, and sets $database to its connection string.
start_database() {
  need_debian postgresql
  chmod 711 "$scratch"
  mkdir --mode 777 "$scratch/database"
  as_database initdb --no-sync --auth trust --username test --no-locale >/dev/null
  as_database pg_ctl start -s -l "$scratch/database/log" -o "-F -h '' -k $scratch/database"
  database="host=$scratch/database user=test dbname=postgres"
}

# passes TASKS COMMAND...: runs the program for every platform. Its tasks must be `virtual` threads, or else
# kernel threads for a reason that has the words TASKS.
passes() {
  local output
  output=$(timeout 120 "${@:2}" 2>&1) && [[ $output = *passed* ]] || fail "${*:2} failed: $output"
  if [ "$1" = virtual ]; then [[ $output != *"kernel thread"* ]]; else [[ $output = *"kernel thread"*"$1"* ]]; fi ||
    fail "${*:2} should run on \"$1\", and said: $output"
  echo "passed: $1"
}

# try_crate NAME SOURCE [PATCHES]: makes a crate that has withy from SOURCE, and runs the README's servers and the
# program for every platform. It stays in that crate's folder.
try_crate() {
  cargo new --quiet --vcs none "$scratch/$1"
  cd "$scratch/$1"
  cat >>Cargo.toml <<END
withy = { $2 }
env_logger = { version = "0.11", default-features = false }
log = "0.4"
postgres = "0.19"
[features]
threads = ["withy/threads"]
http = ["withy/http"]
${3-}
END
  # With the checkout's versions, the dependencies are built once for both crates, and for the oldest Rust.
  cp "$checkout/Cargo.lock" .
  mkdir src/bin
  rm src/main.rs
  readme_server 1 >src/bin/threaded.rs
  readme_server 2 >src/bin/http.rs
  readme_server 3 >src/bin/plain.rs
  cp "$checkout/.ci/everywhere/main.rs" src/bin/everywhere.rs
  local programs=$CARGO_TARGET_DIR/debug

  cargo build --quiet --bin plain
  ask hello hello "$programs/plain"
  ! nm --defined-only "$programs/plain" | grep -w 'T recv' || fail "a user of withy alone links the hooks"
  uses_none '' 'httparse|hyper|rlimit|rustls|syn|tokio|withy-http|withy-macros|withy-patch'
  uses_none threads 'httparse|hyper|rustls|tokio|withy-http'
  uses_none threads,http 'axum|clap|env_logger|loom|postgres|withy-harness'

  cargo build --quiet --features threads,http --bin threaded --bin http --bin everywhere
  # These two leave SIGTERM alone.
  status=143 ask hello hello "$programs/threaded"
  status=143 ask $'GET / HTTP/1.0\r\n\r' $'HTTP/1.0 200 OK\r' "$programs/http"
  passes virtual "$programs/everywhere" "$database"
  passes WITHY_KERNEL_THREADS env WITHY_KERNEL_THREADS=1 "$programs/everywhere" "$database"
}

# uses_none FEATURES CRATES: with these features, withy depends on no crate that matches.
uses_none() {
  local tree
  # withy is the last dependency by name.
  tree=$(cargo tree --quiet --prefix none --no-dedupe --features "$1" | sed -n '/^withy v/,$p')
  [ -n "$tree" ] || fail "cargo lists no dependencies of withy"
  ! grep -E "^($2) " <<<"$tree" || fail "with the features \"$1\", a user of withy compiles the crates above"
}

# These build the program for every platform, in the crate that `try_crate` has made.
EVERYWHERE=(build --quiet --features threads --bin everywhere)

try_musl() (
  cargo_for_musl "${EVERYWHERE[@]}"
  passes "64-bit glibc" "$CARGO_TARGET_DIR/x86_64-unknown-linux-musl/debug/everywhere" "$database"
)

try_aarch64() (
  need_debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  use_conda qemu-10 'qemu-execve-aarch64>=10.2'
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    cargo "${EVERYWHERE[@]}" --target aarch64-unknown-linux-gnu
  QEMU_LD_PREFIX=/usr/aarch64-linux-gnu \
    passes virtual qemu-execve-aarch64 "$CARGO_TARGET_DIR/aarch64-unknown-linux-gnu/debug/everywhere" "$database"
)

try_windows() (
  cd "$checkout"
  use_wine
  cd "$OLDPWD"
  RUSTC_BOOTSTRAP=1 cargo "${EVERYWHERE[@]}" --target x86_64-pc-windows-gnu -Zbuild-std
  passes "need Linux" wine "$CARGO_TARGET_DIR/x86_64-pc-windows-gnu/debug/everywhere.exe"
)

# One compiler for all targets, so that they share the macros and the build scripts.
use_oldest_rust
start_database
try_crate from-git "git = \"file://$checkout\""

cd "$checkout"
cargo install --quiet --debug --locked --root "$scratch" --git "file://$checkout" withy --example fib
ask 10 55 "$scratch/bin/fib" --listen 127.0.0.1:0

rm -rf "$CARGO_TARGET_DIR/package"
cargo package --quiet --workspace --exclude withy-harness --no-verify --allow-dirty
patches='[patch.crates-io]'
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
  folder=$(basename "$crate" .crate)
  tar --extract --touch --file "$crate" --directory "$scratch"
  [ -s "$scratch/$folder/LICENSE-MIT" ] && [ -s "$scratch/$folder/LICENSE-APACHE" ] || fail "$folder has no licences"
  patches+=$'\n'"${folder%-*} = { path = \"$scratch/$folder\" }"
done
try_crate from-packages 'version = "*"' "$patches"
try_musl
try_aarch64
try_windows
