#!/bin/bash
# Checks what a user gets: the packaged charts and `cargo install --git` of the last commit, from outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo build --workspace
helm=$("${CARGO_TARGET_DIR:-target}/debug/demo" --tools)/helm
"$helm" package charts/gridtls charts/gridtls-signer --destination "$scratch/charts"
repository=file://$PWD
(cd "$scratch" && cargo install --debug --locked --root . --target-dir target --git "$repository" \
  {enrollment,renewal,telemetry-tls,cert-rotation,rollup,ca-injector,shim}-controller signer kubectl-gridtls)
GRIDTLS_BIN=$scratch/bin GRIDTLS_CHARTS=$scratch/charts cargo test --workspace --test scenarios -- a_confined_install plugin_hub adopt::
