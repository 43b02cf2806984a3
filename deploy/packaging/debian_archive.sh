# shellcheck shell=bash
# The system in which the .deb is tested. check.sh and tests/deploy/run.sh source this file.

# Bare Debian with Python, kept as an archive so that each check starts from a clean copy.
make_debian_archive() {
  local suite scratch
  suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
  debian_archive=$cache/package/$suite.tar
  [[ -e $debian_archive ]] && return
  install_debian_packages debootstrap
  say "making $debian_archive"
  mkdir -p "${debian_archive%/*}"
  scratch=$(mktemp -d)
  unshare --mount debootstrap --variant=minbase --include=python3-venv "$suite" "$scratch" >/dev/null ||
    die "debootstrap failed. See $scratch/debootstrap/debootstrap.log."
  tar -cf "$debian_archive.new" -C "$scratch" --exclude='*.deb' .
  mv "$debian_archive.new" "$debian_archive"
  rm -rf --one-file-system "$scratch"
}
