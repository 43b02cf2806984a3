#!/bin/sh
# Boots systemd in namespaces of its own, with no route out. What it writes stays in memory.
# usage: unshare --mount boot.sh ROOT CGROUP... -- NSPAWN_FLAG...
set -eu
root=$1
shift
# systemd manages the cgroups below the one in which it starts.
while [ "$1" != -- ]; do
  echo $$ >"$1/cgroup.procs"
  shift
done
shift
# systemd-nspawn keeps its locks here, and must not find this machine's systemd.
mount -t tmpfs run /run
# runc makes the three calls that are added to the filter.
exec systemd-nspawn --quiet --boot --directory "$root" --volatile=overlay --machine node1 \
  --register=no --keep-unit --private-network --console=passive --link-journal=no \
  --resolv-conf=off --timezone=off --system-call-filter='bpf add_key keyctl' "$@"
