#!/bin/bash
# Unpacks nginx, HAProxy, PostgreSQL and Prometheus from the packages of Debian or Ubuntu, once, and prints the folder
# that has them. It needs no root, and starts no service.
set -euo pipefail
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gridtls
folder=$cache/servers

mkdir -p "$cache"
exec 9>"$folder.lock"
flock 9

if [[ ! -e $folder/programs/prometheus ]]; then
  rm -rf "$folder"
  work=$(mktemp -d -p "$cache") && trap 'rm -rf "$work"' EXIT && cd "$work"
  mkdir -p lists/partial
  apt=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${apt[@]}" -qq update >&2
  postgres=$(apt-cache "${apt[@]}" depends postgresql | grep -om1 'postgresql-[0-9]*$')
  servers=(nginx haproxy prometheus "$postgres")
  # And the libraries that they need, as far as this machine lacks them.
  missing=$(apt-get "${apt[@]}" --simulate --no-install-recommends install "${servers[@]}")
  mapfile -t libraries < <(awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /llvm|perl|z3|libjs/ { print $2 }' <<<"$missing")
  apt-get "${apt[@]}" -qq download "${servers[@]}" "${libraries[@]}" >&2
  for package in *.deb; do dpkg --extract "$package" root; done
  mkdir root/programs
  ln -rs root/usr/sbin/{nginx,haproxy} root/usr/bin/prometheus root/usr/lib/postgresql/*/bin/{initdb,postgres} root/programs
  mv root "$folder"
fi
echo "$folder"
