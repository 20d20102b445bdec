#!/bin/bash
# Packs static binaries as images, with no container engine.
#
#   pack.sh FOLDER OUT BINARY ...
#
# Each OUT/BINARY.tar holds FOLDER/BINARY and nothing else, for `docker load`, `ctr images import` or `skopeo copy`.
# REGISTRY, TAG and ARCH override the image's name and architecture.
set -euo pipefail
from=$1 out=$2
shift 2
registry=${REGISTRY:-localhost/gridtls}
tag=${TAG:-$(sed -n 's/^appVersion: //p' "$(dirname "$0")/../charts/gridtls/Chart.yaml")}
arch=${ARCH:-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"

# The same input gives the same bytes.
archive() { tar --owner=0 --group=0 --numeric-owner --mtime=@0 -C "$scratch" -cf "$@"; }

for binary in "$@"; do
  if readelf --program-headers "$from/$binary" | grep -q INTERP; then
    echo "$from/$binary is not static: build it with RUSTC_WORKSPACE_WRAPPER=images/static-rustc.sh" >&2
    exit 1
  fi
  install -m 0755 -s "$from/$binary" "$scratch/$binary"
  archive "$scratch/layer.tar" "$binary"
  cat >"$scratch/config.json" <<JSON
{"architecture": "$arch", "os": "linux", "config": {"Entrypoint": ["/$binary"], "User": "65532:65532"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$scratch/layer.tar" | cut -c1-64)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$registry/$binary:$tag\"], \"Layers\": [\"layer.tar\"]}]" >"$scratch/manifest.json"
  archive "$out/$binary.tar" layer.tar config.json manifest.json
  echo "$out/$binary.tar: $registry/$binary:$tag, $(stat -c %s "$scratch/layer.tar") bytes"
done
