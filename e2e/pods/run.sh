#!/bin/bash
# Runs the real-pods tests, on a one-node cluster of their own where this machine can start one.
#
#   GRIDTLS_PODS=required      fail, rather than skip, where it can't
#   GRIDTLS_PODS=if-supported  skip where the machine can't run pods at all, and fail where only a program is missing
#   GRIDTLS_PODS_KUBECONFIG    use this throwaway cluster instead. It must have the images in target/debug/images.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=${CARGO_TARGET_DIR:-target}/debug
tests=(cargo test --workspace --test scenarios -- --ignored --nocapture pods:: "$@")

skip() {
  echo "SKIPPED the real-pods tests: $1. docs/testing.md says what they need." >&2
  [[ ${GRIDTLS_PODS:-} != required ]]
  exit
}

missing() {
  [[ ${GRIDTLS_PODS:-} != if-supported ]] || GRIDTLS_PODS=required
  skip "$1 is missing"
}

[[ -z ${GRIDTLS_PODS_KUBECONFIG:-} ]] || exec "${tests[@]}"
[[ -f /sys/fs/cgroup/memory/memory.limit_in_bytes ]] || skip "they need cgroup v1, which this machine doesn't have"
[[ $(id -u) == 0 ]] || skip "they need root"
command -v unshare >/dev/null || missing unshare
unshare --pid --fork --mount --net true || skip "this machine allows no private namespaces"
PATH=$("$target/demo" --tools):$PATH:/usr/sbin:/sbin
for program in containerd ctr runc ip iptables nsenter openssl coredns kubelet kube-proxy kube-scheduler /bin/busybox /usr/lib/cni/bridge; do
  command -v "$program" >/dev/null || missing "$program"
done

export RUSTC_WORKSPACE_WRAPPER=$PWD/images/static-rustc.sh
cargo build --workspace --all-targets
images/pack.sh "$target" "$target/images" {enrollment,renewal,telemetry-tls,cert-rotation,rollup}-controller signer traffic >/dev/null

scratch=$(mktemp -d)
trap 'e2e/pods/node.sh down "$scratch/node" || true; sleep 1; rm -rf "$scratch"' EXIT
e2e/pods/node.sh up "$scratch/node" "$target"/images/*.tar || { tail -n 5 "$scratch"/node/*.log && exit 1; }
GRIDTLS_PODS_LOCAL=1 GRIDTLS_PODS_KUBECONFIG=$scratch/node/kubeconfig e2e/pods/node.sh run "$scratch/node" "${tests[@]}"
