# shellcheck shell=bash
# Makes the .deb from the release build. deploy/package.sh sources this file.

install_debian_packages dpkg-dev
stage=$work/deb/debian/tracerd # where dpkg-shlibdeps expects it

stage_files() {
  local usr=$stage/usr
  cmake --install "$release" --prefix "$usr" --strip >/dev/null
  cp -r "$work/common/." "$usr"
  mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"

  install -D -m 644 -t "$stage/lib/systemd/system" deploy/systemd/*.{service,socket}
  install -D -m 644 -t "$usr/share/tracerd/systemd" deploy/systemd/native-stacks.conf
  install -D -m 644 deploy/systemd/tracerd.sysusers "$usr/lib/sysusers.d/tracerd.conf"
  install -D -m 644 -t "$stage/etc/tracerd" deploy/tracerd.toml
  install -t "$usr/bin" deploy/tracerd-test-ca
  cp -r deploy/{clickhouse,duckdb,grafana,prometheus,slurm} "$usr/share/tracerd"

  # One file serves the system's Python, and any environment that links to it.
  { echo /usr/lib/tracerd/python; cat "$packaging/tracerd.pth"; } >"$usr/share/tracerd/tracerd.pth"
  mkdir -p "$usr/lib/python3/dist-packages"
  ln -sr "$usr/share/tracerd/tracerd.pth" "$usr/lib/python3/dist-packages"

  install -D -m 644 LICENSE "$usr/share/doc/tracerd/copyright"
  cp -r README.md docs "$usr/share/doc/tracerd"
  chmod -R u=rwX,go=rX "$stage"
}

write_control_files() {
  local libraries size
  size=$(du -sk --apparent-size "$stage" | cut -f 1)
  (cd "$stage" && find lib usr -type f -print0 | sort -z | xargs -0 md5sum) >"$work/deb/md5sums"
  install -D -m 644 -t "$stage/DEBIAN" "$work/deb/md5sums"
  install -t "$stage/DEBIAN" "$packaging"/debian/{postinst,prerm,postrm}
  echo /etc/tracerd/tracerd.toml >"$stage/DEBIAN/conffiles"
  echo 'activate-noawait ldconfig' >"$stage/DEBIAN/triggers"
  echo "libtracerd 1 tracerd (>= $version)" >"$stage/DEBIAN/shlibs"

  touch "$work/deb/debian/control"
  libraries=$(cd "$work/deb" && dpkg-shlibdeps -O --warnings=0 "$stage"/usr/{bin/trace{rd,ctl},lib/libtracerd.so.1})
  sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$size/" \
    -e "s/@MAINTAINER@/${DEBFULLNAME:-The tracerd authors} <${DEBEMAIL:-unset@tracerd.invalid}>/" \
    -e "s/@LIBRARIES@/${libraries#*=}/" "$packaging/debian/control.in" >"$stage/DEBIAN/control"
}

architecture=$(dpkg --print-architecture)
rm -rf "$work/deb" "$dist"/tracerd_*.deb
stage_files
write_control_files
dpkg-deb --root-owner-group "${deb_compression[@]}" --build "$stage" "$dist" >/dev/null
du -h --apparent-size "$dist"/tracerd_*.deb
