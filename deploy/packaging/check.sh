# shellcheck shell=bash
# `./dev package --check`: fetches what tests/packages needs, and runs it.
# deploy/package.sh sources this file.

source "$packaging/debian_archive.sh"

make_old_system_parts() {
  local minor
  install_toolchain
  oldest_torch=$(python_with_torch "${prebuilt_torches[0]}")
  minor=$("$oldest_torch" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  conda_environment "$cache/package/old-python" "python=$minor" pip
}

build release --target products >&2
install_debian_packages git
debian_archive='' oldest_torch=''
if [[ $kinds == *deb* || $kinds == *wheel* ]]; then
  ((EUID == 0)) || die "installing into a clean root needs root. Use sudo, or check only pip."
  make_debian_archive
fi
if [[ $kinds == *wheel* ]]; then make_old_system_parts; fi

files=()
for kind in $kinds; do files+=("tests/packages/test_$kind.py"); done
TRACERD_CHECK_CACHE=$cache TRACERD_CHECK_DEBIAN=$debian_archive \
  TRACERD_CHECK_OLDEST_TORCH=$oldest_torch pytest -vv "${files[@]}"
