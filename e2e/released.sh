#!/bin/bash
# Unpacks and builds the released commit for the upgrade tests, once. Prints the folder of its source, then that of its
# binaries.
#
#   GRIDTLS_RELEASED_BIN    a folder that has its binaries already, so that nothing is built
set -euo pipefail
cd "$(dirname "$0")/.."
commit=a7c2645d44cb01dfa9f787a7695f4a940b5992ff
binaries=({enrollment,renewal,telemetry-tls,cert-rotation,rollup,ca-injector}-controller signer kubectl-gridtls)
config=$PWD/.cargo/config.toml
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
folder=$target/released/$commit

mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9

if [[ ! -d $folder/source ]]; then
  if ! git cat-file -e "$commit^{commit}"; then
    echo "The upgrade tests need commit $commit, which is not in this checkout's history." >&2
    echo "In a shallow clone, run: git fetch --unshallow" >&2
    exit 1
  fi
  rm -rf "$folder/partial" && mkdir "$folder/partial"
  git archive "$commit" | tar -x -C "$folder/partial"
  mv "$folder/partial" "$folder/source"
fi

if [[ -z ${GRIDTLS_RELEASED_BIN:-} && ! -d $folder/bin ]]; then
  # The build shares the checkout's compiled dependencies, and nothing else. Cargo would take both commits' crates for
  # the same ones, but it caches them apart for each workspace wrapper. The binaries go to a target folder of their own.
  printf '#!/bin/sh\nexec "$@"\n' >"$folder/rustc.sh" && chmod +x "$folder/rustc.sh"
  (
    cd "$folder/source"
    export RUSTC_WORKSPACE_WRAPPER=$folder/rustc.sh CARGO_INCREMENTAL=0
    export CARGO_BUILD_BUILD_DIR=$target CARGO_TARGET_DIR=$folder/target
    cargo build --config "$config" --locked --workspace "${binaries[@]/#/--bin=}" >&2 9>&-
  )
  rm -rf "$folder/partial" && mkdir "$folder/partial"
  cp "${binaries[@]/#/$folder/target/debug/}" "$folder/partial"
  mv "$folder/partial" "$folder/bin"
fi

echo "$folder/source"
realpath "${GRIDTLS_RELEASED_BIN:-$folder/bin}"
