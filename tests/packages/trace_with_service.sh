#!/bin/bash
# In a root with the .deb and no running systemd: starts the daemon as its user, and has an ordinary
# user trace a job with it into service.trd. --shared stands in for socket activation.
set -euo pipefail

as_user=(setpriv --reuid 1000 --regid 1000 --clear-groups)
install -d -o tracerd -g tracerd /run/tracerd /var/lib/tracerd
setpriv --reuid tracerd --regid tracerd --init-groups \
  /usr/bin/tracerd --shared --config /etc/tracerd/tracerd.toml \
  --runtime-dir /run/tracerd --state-dir /var/lib/tracerd &
daemon=$!
until "${as_user[@]}" tracectl status; do kill -0 $daemon && sleep 0.2 || exit 1; done

coproc job { TRACERD=1 "${as_user[@]}" python job.py --wait; }
job_pid=$!
read -r _ <&"${job[0]}"
capture=$("${as_user[@]}" tracectl start)
echo >&"${job[1]}"
wait $job_pid
"${as_user[@]}" tracectl stop "$capture" -o service.trd
kill $daemon
wait $daemon
