# Building for musl. Neither Debian nor conda-forge has its std, so that is built from source.

# Runs cargo for a static musl executable. Call it with the oldest Rust on PATH, which has std's source.
cargo_for_musl() {
  need_debian musl-tools g++
  local unwinder=$TOOLS/musl-unwinder sources
  if [ ! -e "$unwinder/libunwind.a" ]; then
    sources=$(rustc --print sysroot)/lib/rustlib/src/rust/src/llvm-project/libunwind
    mkdir -p "$unwinder"
    (
      cd "$unwinder"
      local compile=(musl-gcc -c -O1 -w -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY -funwind-tables -I "$sources/include")
      "${compile[@]}" -fexceptions "$sources"/src/UnwindLevel1{,-gcc-ext}.c "$sources"/src/*.S
      "${compile[@]}" -fno-exceptions -fno-rtti "$sources/src/libunwind.cpp"
      ar rcs libunwind.a ./*.o
    )
  fi
  local flags="-C linker=musl-gcc -C link-self-contained=no -C relocation-model=static -L $unwinder -L /usr/lib/x86_64-linux-musl"
  RUSTC_BOOTSTRAP=1 RUSTFLAGS=$flags cargo "$@" --target x86_64-unknown-linux-musl -Zbuild-std
}
