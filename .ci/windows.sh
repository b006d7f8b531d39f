# The checks for Windows, which run on Linux. `.ci/run` sources this.

WINDOWS_CRATES=(-p withy -p withy-runtime -p withy-net -p withy-os -p withy-http)
WINDOWS_TESTS=(--test core --test sync --test io --test stress --test sockets --test servers --test libraries --test server
  --test test_attribute --test main_attribute --test soundness)

# Starts a Wine of the checks' own, which ends with the calling shell.
use_wine() {
  need_debian wine wine64 gcc-mingw-w64-x86-64-win32
  export WINEPREFIX=$TOOLS/wine WINEDEBUG=-all
  # No offer to install Mono or Gecko, no menu entries, and no debugger after a crash.
  export WINEDLLOVERRIDES="mscoree,mshtml=;winemenubuilder.exe,winedbg.exe="
  mkdir -p "$WINEPREFIX"
  wineserver --kill || true
  wineserver --wait
  wineserver --persistent
  trap 'wineserver --kill' EXIT
  # The services that this starts would keep a test's pipes open, were a test the first program.
  wine wineboot --init </dev/null >/dev/null 2>&1
  local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
  [ -e "$library" ] || x86_64-w64-mingw32-gcc -shared .ci/prng.c -o "$library"
}

# Runs cargo for the GNU target, whose std conda-forge lacks.
cargo_for_wine() (
  use_oldest_rust
  export RUSTC_BOOTSTRAP=1 CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER="timeout 600 wine"
  cargo_with windows "" "$@" "${WINDOWS_CRATES[@]}" -p withy-macros --target x86_64-pc-windows-gnu -Zbuild-std
)

# Runs cargo for the MSVC target. TLS is left out, since ring's C needs Microsoft's headers.
cargo_for_msvc() (
  use_oldest_rust
  local version
  version=$(oldest_version)
  use_conda "rust-std-msvc-$version" "rust-std-x86_64-pc-windows-msvc=$version"
  local sysroot="--sysroot $TOOLS/rust-std-msvc-$version"
  export RUSTC_BOOTSTRAP=1 RUSTDOCFLAGS="${RUSTDOCFLAGS-} $sysroot"
  local cargo=(cargo_with oldest "-D warnings $sysroot" "$@" --target x86_64-pc-windows-msvc)
  "${cargo[@]}" --package=withy-{runtime,net,os,patch,http} --no-default-features --features tracing,axum,monitor
  "${cargo[@]}" -p withy --features threads
)

check_windows() {
  cargo_for_msvc check --lib
  use_wine
  cargo_for_wine build --examples "${WINDOWS_TESTS[@]}"
  cargo_for_wine test --no-fail-fast "${WINDOWS_TESTS[@]}"
  WITHY_KERNEL_THREADS=1 cargo_for_wine test --no-fail-fast "${SHARED_SUITES[@]}"
  # The tests are the Linux ones, which `tests` has built. The demos that they drive are not.
  WITHY_TEST_EXES=$PWD/target/windows/x86_64-pc-windows-gnu/debug/examples cargo test --workspace --test demos
}
