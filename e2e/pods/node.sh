#!/bin/bash
# A one-node Kubernetes cluster that runs real pods, with no image registry and no route out.
#
#   node.sh up DIR [IMAGE.tar ...]   start it, importing docker-archive or OCI images
#   node.sh run DIR COMMAND ...      run a command on the node's network, KUBECONFIG set
#   node.sh down DIR                 stop it and everything in it
#
# Needs root, and cgroup v1, and on PATH the programs that run.sh beside this file looks for.
set -euo pipefail
verb=$1 dir=$(realpath -m "$2")
shift 2
export PATH=$PATH:/usr/sbin:/sbin KUBECONFIG=$dir/kubeconfig
node_ip=10.200.0.1 services=10.96.0.0/24 pods=10.244.0.0/24

isolate() {
  hostname node1
  mount --make-rprivate / && mount --make-rshared /
  for d in /run /var/log /var/lib/kubelet /var/lib/cni; do mkdir -p $d && mount -t tmpfs tmpfs $d; done
  # Mounted again inside the cgroup namespace, so that pods nest under the caller's cgroups (v1).
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for c in cpu cpuacct cpuset memory devices freezer blkio pids; do
    mkdir /sys/fs/cgroup/$c && mount -t cgroup -o $c cgroup /sys/fs/cgroup/$c
  done
  mkdir /sys/fs/cgroup/systemd && mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
  # The kubelet would retune the host's kernel: show it private files with the values it wants.
  for s in vm kernel; do mount --bind /proc/sys/$s /proc/sys/$s && mount -o remount,bind,ro /proc/sys/$s; done
  for kv in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=/run/$(basename "${kv%=*}") && echo "${kv#*=}" >"$file" && mount --bind "$file" "/proc/sys/${kv%=*}"
  done
  ip link set lo up
  ip link add eth0 type veth peer name eth0p
  ip addr add $node_ip/24 dev eth0 && ip link set eth0 up && ip link set eth0p up
  ip route add $services dev eth0 # without a route, a ClusterIP fails before it is translated
}

configure() {
  openssl genrsa -out sa.key 2048 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<E
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://$node_ip:6443", certificate-authority: $dir/certs/apiserver.crt}}]
users: [{name: u, user: {token: "$token"}}]
contexts: [{name: c, context: {cluster: c, user: u}}]
current-context: c
E
  mkdir -p cni && cat >cni/10.conflist <<E
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
E
  cat >containerd.toml <<E
version = 2
root = "$dir/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$dir/cni"
E
  cat >kubelet.yaml <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
imageGCHighThresholdPercent: 100
resolvConf: ""
clusterDNS: [$node_ip]
clusterDomain: cluster.local
E
  printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s c\n }\n}\n' $node_ip "$KUBECONFIG" >Corefile
}

# An image is a layer, a config and a manifest in a tar file. This one doubles as the pod sandbox.
busybox_image() {
  mkdir -p image/root && cp /bin/busybox image/root/ && tar -C image/root -cf image/layer.tar busybox
  printf '{"architecture":"amd64","os":"linux","config":{"Entrypoint":["/busybox","sleep","9999999"]},
    "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(sha256sum <image/layer.tar | cut -c1-64)" >image/config.json
  echo '[{"Config":"config.json","RepoTags":["localhost/busybox:1"],"Layers":["layer.tar"]}]' >image/manifest.json
  tar -C image -cf busybox.tar layer.tar config.json manifest.json
}

serve() {
  etcd --data-dir /run/etcd --unsafe-no-fsync &>etcd.log &
  containerd -c containerd.toml &>containerd.log &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --advertise-address $node_ip \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --service-account-issuer https://kubernetes.default.svc --token-auth-file tokens.csv \
    --authorization-mode RBAC --service-cluster-ip-range $services \
    --kubelet-preferred-address-types InternalIP &>apiserver.log &
  until kubectl get --raw /readyz &>/dev/null; do sleep 0.3; done
  for image in busybox.tar "$@"; do ctr -n k8s.io images import "$image"; done
  kube-controller-manager --kubeconfig kubeconfig --service-account-private-key-file sa.key \
    --root-ca-file certs/apiserver.crt --kube-api-qps 200 --leader-elect=false &>controller-manager.log &
  kube-scheduler --kubeconfig kubeconfig --leader-elect=false &>scheduler.log &
  kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $node_ip &>kubelet.log &
  kube-proxy --kubeconfig kubeconfig --cluster-cidr $pods --conntrack-max-per-core 0 --oom-score-adj 0 &>proxy.log &
  coredns -conf Corefile &>coredns.log &
  wait
}

case $verb in
  inside) cd "$dir" && isolate && configure && busybox_image && serve "$@" ;;
  run) exec nsenter -t "$(<"$dir/pid")" -n "$@" ;;
  down) kill -9 "$(<"$dir/pid")" ;;
  up)
    mkdir "$dir"
    images=() && for image in "$@"; do images+=("$(realpath "$image")"); done
    unshare --pid --fork --kill-child --mount-proc --mount --net --uts --ipc --cgroup \
      "$(realpath "$0")" inside "$dir" "${images[@]}" </dev/null &>"$dir/node.log" &
    sleep 0.5 && pgrep -P $! >"$dir/pid"
    for _ in $(seq 90); do
      "$0" run "$dir" sh -c 'kubectl wait --for=condition=Ready node/node1 --timeout=1s && kubectl get sa default' &>/dev/null && exit 0
      sleep 1
    done
    echo "the node did not become Ready: see $dir/*.log" >&2 && exit 1 ;;
esac
