#!/usr/bin/env bash
# The first process in the test cluster's namespaces, which start.py creates. When it ends, the kernel ends the others.
# It prints one line when the cluster is ready.
set -euo pipefail
[ $$ = 1 ] || { echo "Run scripts/cluster/start.py instead." >&2; exit 1; }
home=$1 api_port=$2 registry_port=$3
address=10.88.0.1 pods=10.88.0.0/24 services=10.96.0.0/24
cd "$home"
exec 3>&1 >node.log 2>&1
export KUBECONFIG=$home/admin.conf CONTAINERD_ADDRESS=$home/containerd.sock

start() { "$@" >"$1.log" 2>&1 3>&- & }
retry() {
    until "$@"; do
        [ $SECONDS -lt 180 ] || exit 1
        sleep 0.3
    done
}

# Keep every write away from the host's folders, cgroups and kernel settings.
hostname node
for folder in /run /var/log /var/lib; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
done </proc/self/cgroup
mount --bind /proc/sys/net /proc/sys/net # These settings belong to the cluster's own network.
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
# The kubelet writes these settings unless they already have the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

ip link set lo up
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip address add $address/24 dev cni0
ip link set cni0 up
ip route add default dev cni0

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "$home/containerd"
grpc = {address = "$CONTAINERD_ADDRESS"}
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$home/cni"}
END
cat >registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: $home/registry}}
http: {addr: "127.0.0.1:$registry_port"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $home/pki/ca.crt}}
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
volumePluginDir: $home/plugins
resolvConf: ""
clusterDNS: [10.96.0.10] # Nothing answers there, so Services are called by their address.
failSwapOn: false
oomScoreAdj: 0
# The host's disk is shared with other programs, so its use must not evict pods or remove images.
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
END
start containerd --config containerd.toml
start docker-registry serve registry.yaml
start etcd --data-dir /run/etcd

phase() { kubeadm init phase "$@" --cert-dir "$home/pki"; }
version=(--kubernetes-version "$(kubeadm version -o short | grep -oE '^v[0-9.]+')")
server=(--apiserver-advertise-address "$address" --control-plane-endpoint "127.0.0.1:$api_port")
phase certs ca "${version[@]}"
phase certs apiserver "${version[@]}" "${server[@]}" --service-cidr $services
phase certs apiserver-kubelet-client "${version[@]}"
phase certs sa
phase kubeconfig super-admin "${version[@]}" "${server[@]}" --kubeconfig-dir "$home"
mv super-admin.conf admin.conf

start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port "$api_port" --advertise-address $address \
    --service-cluster-ip-range $services --authorization-mode RBAC --client-ca-file pki/ca.crt \
    --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key \
    --kubelet-client-certificate pki/apiserver-kubelet-client.crt --kubelet-client-key pki/apiserver-kubelet-client.key \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key

# Every pod needs an image with a process that only waits.
mkdir pause
(
    cd pause
    echo 'int pause(void); int main(void) { for (;;) pause(); }' | gcc -static -x c -o pause -
    tar -cf layer.tar pause
    cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": {"Entrypoint": ["/pause"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c -64)"]}}
END
    echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >manifest.json
    tar -cf image.tar manifest.json config.json layer.tar
    retry ctr --namespace k8s.io images import image.tar
)

retry kubectl get --raw /readyz
kubectl create clusterrolebinding kubelet-client --clusterrole cluster-admin --user kube-apiserver-kubelet-client
start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file pki/ca.crt \
    --service-account-private-key-file pki/sa.key --flex-volume-plugin-dir "$home/plugins" --kube-api-qps 200
start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
start kubelet --kubeconfig admin.conf --config kubelet.yaml --node-ip $address
# The size of the connection table is shared with the host, so it is left as it is.
start kube-proxy --kubeconfig admin.conf --cluster-cidr $pods --conntrack-max-per-core 0 --oom-score-adj 0

retry kubectl wait node/node --for condition=Ready --timeout 10s
retry kubectl get serviceaccount default
echo ready >&3
wait -n
