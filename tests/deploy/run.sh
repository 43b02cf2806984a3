# shellcheck shell=bash
# `./dev test --deploy [PYTEST_ARG...]`: makes what tests/deploy needs, and runs it.
# dev sources this file, so its functions and variables are in scope.

source deploy/packaging/debian_archive.sh

released_commit=a4cabbb1b524c50c7dc4e4141dde4d3ad355e2e5
kubernetes_version=1.34
node_packages=(
  containerd containernetworking-plugins dbus etcd-server iproute2 iptables openssl runc
  systemd-sysv
)
kept=$cache/deploy

# The release builds and packs itself, with its own scripts.
make_released_deb() {
  released_deb=$kept/tracerd-${released_commit:0:7}.deb
  [[ -e $released_deb ]] && return
  git cat-file -e "$released_commit" || die "git has no commit ${released_commit:0:7} here. Use a full clone."
  say "making $released_deb"
  local source=$kept/released
  mkdir -p "$source"
  git archive "$released_commit" | tar -x -C "$source"
  TRACERD_PYTHON=$torch_python "$source/dev" package deb --no-adapters --quick >&2
  mv "$source"/build/dist/tracerd_*.deb "$released_deb"
  rm -rf "$source"
}

fetch_kubernetes() {
  kubernetes=$kept/kubernetes-$kubernetes_version
  [[ -x $kubernetes/bin/kubelet ]] && return
  command -v micromamba >/dev/null ||
    die "Kubernetes comes from conda-forge, and micromamba is not on PATH. Install it as the Mamba project's manual says."
  say "making $kubernetes"
  micromamba create --quiet --yes --prefix "$kubernetes" --override-channels --channel conda-forge \
    kubernetes-{client,server}"=$kubernetes_version"
}

# usage: make_node_root DEB...
# The booted node has no route out, so what the packages depend on is installed beforehand.
make_node_root() {
  local deb wanted=("${node_packages[@]}")
  for deb in "$@"; do wanted+=("$(dpkg-deb --field "$deb" Depends)"); done
  node_root=$kept/root
  [[ $(cat "$node_root/made-from" 2>/dev/null) == "${wanted[*]}" ]] && return
  make_debian_archive
  say "making $node_root"
  if [[ ! -e $node_root/made-from ]]; then
    rm -rf --one-file-system "$node_root"
    mkdir -p "$node_root/home/user"
    tar -xf "$debian_archive" -C "$node_root"
    chmod 755 "$node_root"
  fi
  local apt=(
    unshare --mount --pid --fork --kill-child tests/packages/enter_root.sh "$node_root" 0 --
    env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends -o Dpkg::Use-Pty=0
    -o Dpkg::Options::=--force-unsafe-io
  )
  cp /etc/hosts /etc/resolv.conf "$node_root/etc"
  # Installing a server must not start it, as this root shares the host's network.
  install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$node_root/usr/sbin/policy-rc.d"
  { "${apt[@]}" update && "${apt[@]}" satisfy "${wanted[@]}" && "${apt[@]}" clean; } >/dev/null ||
    die "cannot install into $node_root. Fix what apt says above, or delete that folder."
  # The tests start these two with settings of their own.
  ln -sf /dev/null "$node_root/etc/systemd/system/containerd.service"
  ln -sf /dev/null "$node_root/etc/systemd/system/etcd.service"
  echo node1 >"$node_root/etc/hostname"
  rm "$node_root"/etc/{hosts,resolv.conf} "$node_root/usr/sbin/policy-rc.d"
  printf '%s\n' "${wanted[*]}" >"$node_root/made-from"
}

((EUID == 0)) || die "booting systemd in namespaces needs root."
./dev package deb --no-adapters --quick >&2
build release --target products >&2
install_debian_packages git procps systemd-container
install_python_packages pyyaml
mkdir -p "$kept"
make_released_deb
fetch_kubernetes
make_node_root "$released_deb" build/dist/tracerd_*.deb

TRACERD_DEPLOY_ROOT=$node_root TRACERD_DEPLOY_KUBERNETES=$kubernetes \
  TRACERD_DEPLOY_COMMIT=$released_commit TRACERD_DEPLOY_RELEASED=$released_deb \
  exec pytest -o testpaths=tests/deploy --durations 5 "$@"
