#!/bin/sh
# Runs a command in a root that a test made. Run it under `unshare --mount --pid --fork`, so that
# its mounts and processes end with it.
# usage: enter_root.sh ROOT UID [SOURCE TARGET]... -- COMMAND...
set -eu
[ $$ = 1 ] || { echo "enter_root.sh: run this under unshare --mount --pid --fork" >&2; exit 2; }

root=$1 user=$2
shift 2
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 dev "$root/dev"
for device in null zero random urandom; do
  touch "$root/dev/$device"
  mount --bind "/dev/$device" "$root/dev/$device"
done
ln -s /proc/self/fd "$root/dev/fd"
mkdir -m 1777 "$root/dev/shm"
while [ "$1" != -- ]; do
  mount --bind -o ro "$1" "$root$2"
  shift 2
done
shift
# Not exec: pid 1 ignores signals, and no real job is pid 1.
unshare --root "$root" --wd /home/user --setuid "$user" --setgid "$user" "$@"
exit $?
