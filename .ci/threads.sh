# The checks of virtual threads. `.ci/run` sources this.

# It selects the packages that `tests` does, so it builds nothing more.
THREAD_TESTS=(cargo test --workspace --test threads)

# under PROGRAM ARGUMENT...: runs the tests of virtual threads behind that command.
under() {
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=$* "${THREAD_TESTS[@]}"
}

# Debian's libgcc needs a newer glibc than this one.
on_oldest_glibc() {
  use_conda glibc-2.34 sysroot_linux-64=2.34 libgcc
  under "$PWD/.ci/on-glibc" "$TOOLS/glibc-2.34/x86_64-conda-linux-gnu/sysroot/lib64:$TOOLS/glibc-2.34/lib"
}

# Unpacks the glibc of Debian's unstable, from the mirror that apt uses for Debian, and installs nothing.
on_newest_glibc() {
  local folder=$TOOLS/glibc-unstable mirror
  need_debian debian-archive-keyring
  mirror=$(apt-get indextargets --format '$(REPO_URI)' --no-release-info | grep '/debian/$' | sort -u | head -n 1) ||
    fail "this check needs a Debian mirror among apt's sources"
  rm -rf "$folder"
  mkdir -p "$folder"/{lists/partial,cache}
  echo "deb [target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" \
    >"$folder/sources.list"
  local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o Dir::State::Status=/dev/null -o Dir::Etc::SourceParts=-
    -o "Dir::Etc::SourceList=$folder/sources.list" -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache")
  "${apt[@]}" update
  (cd "$folder" && "${apt[@]}" download libc6 && dpkg-deb --extract libc6_*.deb .)
  echo "on glibc $(dpkg-deb --field "$folder"/libc6_*.deb Version)"
  under "$PWD/.ci/on-glibc" "$folder/usr/lib/x86_64-linux-gnu"
}

check_threads() {
  need_debian postgresql redis-server libjemalloc2 patchelf libpq-dev libsqlite3-dev
  cargo build --workspace --example fib_std
  on_oldest_glibc
  on_newest_glibc
  under env LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libjemalloc.so.2
  WITHY_TEST_VIRTUAL=1 cargo test --workspace "${SHARED_SUITES[@]}"
  cd patch/ecosystem
  cargo fmt --check
  cargo test --locked
}

# Debian 12's qemu refuses `PR_GET_TID_ADDRESS`, so this uses a newer one than the check `aarch64` does.
check_threads_aarch64() {
  need_debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  use_conda qemu-10 'qemu-execve-aarch64>=10.2'
  use_oldest_rust
  export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu WITHY_TEST_RUNNER=qemu-execve-aarch64 CC=aarch64-linux-gnu-gcc
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$CC
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$WITHY_TEST_RUNNER
  local patch=(--target aarch64-unknown-linux-gnu -p withy-patch)
  cargo_with oldest "" build "${patch[@]}" --example fib_std
  cargo_with oldest "" test "${patch[@]}" --test threads --test allocator --test allocator_unpatched "$@"
}
