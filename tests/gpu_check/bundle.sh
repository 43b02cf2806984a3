#!/usr/bin/env bash
# Packs a build, the libraries that it needs and the checks into one relocatable archive.
# usage: bundle.sh BUILD_DIR ARCHIVE
set -euo pipefail

build=$1
archive=$2
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/tracerd-gpu-check

mkdir -p "$root/lib" "$root/checks"
cp -r "$build/bin" "$root"
cp -rL "$build/lib/libtracerd.so.1" "$build/lib/tracerd" "$root/lib"
cp "$(dirname "$0")"/*.{py,cu} "$root/checks"
find "$root" -name __pycache__ -prune -exec rm -r {} +
strip "$root"/bin/* "$root/lib/libtracerd.so.1"

# glibc must be the machine's own, as the driver's libraries are built for it.
mkdir -p "$root/lib/tracerd/bundled"
ldd "$build"/bin/* | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so' | xargs cp -L -t "$root/lib/tracerd/bundled"

tar -czf "$archive" -C "$stage" tracerd-gpu-check
size=$(stat -c %s "$archive")
echo "wrote $archive, $((size >> 20)) MiB"
((size < 60 << 20)) || { echo "that is over the limit of 60 MiB" >&2; exit 1; }
