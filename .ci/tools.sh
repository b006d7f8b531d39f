# Installs what the checks need, unless it is there. `.ci/run` sources this.

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/withy-ci

fail() {
  echo "error: $1" >&2
  exit 1
}

need_debian() {
  local package as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  for package in "$@"; do
    if [ "$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
      "${as_root[@]}" apt-get update -qq
      "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
      return
    fi
  done
}

# use_conda NAME PACKAGE...: puts these packages of conda-forge's first on PATH.
use_conda() {
  local prefix=$TOOLS/$1
  if [ ! -e "$prefix/.complete" ]; then
    command -v micromamba >/dev/null || fail "this check needs micromamba, to install ${*:2}"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "${@:2}"
    touch "$prefix/.complete"
  fi
  export PATH=$prefix/bin:$PATH
}

oldest_version() {
  sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml
}

# The `rust-version` of Cargo.toml, with the other targets.
use_oldest_rust() {
  local version
  version=$(oldest_version)
  use_conda "rust-$version" {rust,rust-src,rust-std-aarch64-{unknown-linux-gnu,apple-darwin}}="$version"
}
