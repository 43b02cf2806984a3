# shellcheck shell=bash
# `./dev package`. dev sources this file, so its functions and variables are in scope.

package_usage() {
  cat <<'TEXT'
usage: ./dev package [deb] [wheel] [--no-adapters] [--quick]
       ./dev package --check [deb] [wheel] [pip]

Makes the .deb and the wheel, or the one that is named, in build/dist.

  --no-adapters  leave out the prebuilt torch adapters, and so fetch none of the tested torches
  --quick        compress the .deb lightly
  --check        install what is in build/dist, and this commit with pip, outside the checkout, and
                 trace a PyTorch job with each; needs root, and changes only roots that it makes

CMAKE_BUILD_PARALLEL_LEVEL limits the wheel's compilers. docs/reference/install.md has more.
TEXT
}

packaging=$root/deploy/packaging
dist=$root/build/dist
work=$root/build/package
packaging_venv=$cache/package/tools
toolchain=$cache/package/toolchain
old_libstdcxx=$cache/package/old-libstdcxx
compilers=$toolchain/bin/x86_64-conda-linux-gnu
glibc_floor=2.28
prebuilt_torches=(2.11 2.16) # the oldest first
packaging_tools=('auditwheel==6.8.*' 'patchelf>=0.17' 'pip>=25' 'wheel>=0.45')
version=$(sed -n 's/^project(tracerd VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)

install_packaging_tools() {
  if [[ $(cat "$packaging_venv/made-from" 2>/dev/null) != "${packaging_tools[*]}" ]]; then
    "$venv/bin/python" -m venv --clear "$packaging_venv"
    "$packaging_venv/bin/pip" install --quiet "${packaging_tools[@]}"
    echo "${packaging_tools[*]}" >"$packaging_venv/made-from"
  fi
  PATH=$PATH:$packaging_venv/bin
}

# usage: conda_environment DIR MICROMAMBA_ARGS...
conda_environment() {
  local recipe="$glibc_floor ${*:2}"
  [[ $(cat "$1/made-from" 2>/dev/null) == "$recipe" ]] && return
  command -v micromamba >/dev/null || die "the wheel and the prebuilt adapters are built with" \
    "conda-forge's compilers, and micromamba, which fetches those, is not on PATH. Install it as" \
    "the Mamba project's manual says, or run: ./dev package deb --no-adapters"
  say "making $1"
  rm -rf "$1"
  CONDA_OVERRIDE_GLIBC=$glibc_floor micromamba create --quiet --yes --prefix "$1" \
    --override-channels --channel conda-forge "${@:2}"
  echo "$recipe" >"$1/made-from"
}

install_toolchain() {
  local packages
  [[ $(uname -m) == x86_64 ]] || die "the wheel and the prebuilt adapters are for x86-64 only." \
    "On $(uname -m), run \`./dev package deb --no-adapters\` or \`pip install .\`"
  mapfile -t packages < <(grep -v '^#' "$packaging/toolchain.txt")
  conda_environment "$toolchain" "${packages[@]}"
  # The newest that manylinux_2_28 allows.
  conda_environment "$old_libstdcxx" --no-deps libstdcxx-ng=7
}

# Prints a Python that has this version of torch: one of `./dev test --matrix`, or one of our own.
python_with_torch() {
  local ready own=$cache/package/torch-$1
  for ready in "$cache/matrix/torch-$1"-python-*/ready "$own/ready"; do
    if [[ -e $ready ]] && has_torch "${ready%/*}/bin/python"; then
      echo "${ready%/*}/bin/python"
      return
    fi
  done
  say "installing torch $1 into $own"
  { uv venv --quiet --clear --python "$venv/bin/python" "$own" &&
    uv pip install --quiet --python "$own" "torch==$1.*" numpy; } >&2 ||
    die "cannot install torch $1. Fix what uv says above, or pass --no-adapters."
  touch "$own/ready"
  echo "$own/bin/python"
}

# Fills $work/common with what both packages add to CMake's files.
make_common_files() {
  local torch python prebuilt=$work/common/lib/tracerd/prebuilt
  rm -rf "$work/common"
  python "$packaging/write_manuals.py" "$release/bin" "$work/common/share"
  ((with_adapters)) || return 0
  mkdir -p "$prebuilt"
  for torch in "${prebuilt_torches[@]}"; do
    python=$(python_with_torch "$torch")
    say "building the adapters for torch $torch"
    TRACERD=0 PYTHONPATH=$release/lib/tracerd/python CCACHE_BASEDIR=$root "$python" \
      "$packaging/build_adapters.py" "$compilers-g++" "$old_libstdcxx/lib/libstdc++.so.6" "$prebuilt"
  done
}

make_packages() {
  if ((with_adapters)) || [[ $kinds == *wheel* ]]; then install_toolchain; fi
  # Staging only ever adds, so a file that left the source would stay.
  rm -rf "$release/lib/tracerd" "$work/cmake/lib/tracerd"
  build release --target products >&2
  install_packaging_tools
  umask 022
  mkdir -p "$dist"
  make_common_files
  for kind in $kinds; do source "$packaging/$kind.sh"; done
}

kinds='' with_adapters=1 is_check=0 deb_compression=(-Zxz)
for argument in "$@"; do
  case $argument in
    deb | wheel | pip) kinds+=" $argument" ;;
    --no-adapters) with_adapters=0 ;;
    --quick) deb_compression=(-Zgzip -z1) ;;
    --check) is_check=1 ;;
    -h | --help) package_usage; exit 0 ;;
    *) say "package: unknown argument $argument"; package_usage >&2; exit 2 ;;
  esac
done

if ((is_check)); then
  kinds=${kinds:-deb wheel pip}
  source "$packaging/check.sh"
elif [[ $kinds == *pip* ]]; then
  say "package: pip is only for --check"
  exit 2
else
  kinds=${kinds:-deb wheel}
  make_packages
fi
