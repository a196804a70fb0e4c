# shellcheck shell=bash
# A control plane and real nodes, inside the namespaces that ./run has made.
# shellcheck disable=SC2154 # `work` is set by ./run.

# The first Service address, where pods look for the API. With it on `lo`, no kube-proxy is needed.
readonly API=10.96.0.1
readonly NODES=(first joiner)

isolate() {
  local setting
  ip link set lo up
  ip address add "$API/32" dev lo
  ip link add uplink type bridge
  ip address add 192.0.2.1/24 dev uplink
  ip link set uplink up
  ip route add default via 192.0.2.254
  # A kubelet sets these for the whole machine, so it gets copies.
  mkdir "$work/sysctl"
  mount -t tmpfs tmpfs "$work/sysctl"
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$setting" > "$work/sysctl/${setting##*/}"
    mount --bind "$work/sysctl/${setting##*/}" "/proc/sys/$setting"
  done
}

# Usage: kubeconfig FILE USER GROUP
kubeconfig() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >> "$work/tokens.csv"
  cat > "$1" << END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$API", certificate-authority: $work/ca.crt}}]
users: [{name: test, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
END
}

# Usage: spawn LOG COMMAND...
spawn() { "${@:2}" &> "$work/logs/$1.log" & }

start_control_plane() {
  local node
  mkdir -p "$work/logs" "$work/etcd"
  mount -t tmpfs tmpfs "$work/etcd"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test-ca \
    -keyout "$work/ca.key" -out "$work/ca.crt" 2> /dev/null
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kube-apiserver \
    -CA "$work/ca.crt" -CAkey "$work/ca.key" -addext "subjectAltName=IP:$API" \
    -addext basicConstraints=CA:FALSE -keyout "$work/api.key" -out "$work/api.crt" 2> /dev/null
  export KUBECONFIG=$work/admin.kubeconfig
  kubeconfig "$KUBECONFIG" admin system:masters
  for node in "${NODES[@]}"; do kubeconfig "$work/$node.kubeconfig" "system:node:$node" system:nodes; done

  spawn etcd etcd --data-dir "$work/etcd/data"
  spawn kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --bind-address="$API" --secure-port=443 --service-cluster-ip-range=10.96.0.0/16 \
    --advertise-address=192.0.2.1 --endpoint-reconciler-type=none --enable-aggregator-routing=true \
    --tls-cert-file="$work/api.crt" --tls-private-key-file="$work/api.key" \
    --token-auth-file="$work/tokens.csv" --authorization-mode=Node,RBAC \
    --enable-admission-plugins=NodeRestriction --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$work/api.crt" --service-account-signing-key-file="$work/api.key" \
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
  eventually "the API server" kubectl get --raw /readyz
  spawn kube-controller-manager kube-controller-manager --kubeconfig="$KUBECONFIG" \
    --leader-elect=false --secure-port=0 --root-ca-file="$work/ca.crt"
  spawn kube-scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
  eventually "the controllers" kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

# Usage: configure_node NAME NUMBER
configure_node() {
  local home=$work/$1
  mkdir -p "$home/cni"
  cat > "$home/containerd.toml" << END
version = 2
root = "$home/containerd"
[plugins."io.containerd.internal.v1.opt"]
  path = "$home/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:test"
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  disable_apparmor = true
  containerd.snapshotter = "native"
  cni = {bin_dir = "/usr/lib/cni", conf_dir = "$home/cni"}
END
  cat > "$home/cni/bridge.conflist" << END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods$2", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$2.0/24"}
}]}
END
  cat > "$home/kubelet.yaml" << END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
port: $((10250 + $2))
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
END
}

# Runs in a mount namespace of its own, so that each node has the usual paths to itself.
run_node() {
  local home=$work/$1 folder image
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
  mount --make-rshared /
  ln -s "$work/logs/$1-pods" /var/log/pods
  spawn "$1-containerd" containerd --config "$home/containerd.toml"
  for image in busybox taintwarden; do
    eventually "containerd" ctr --namespace k8s.io images import --snapshotter native "$work/$image.tar"
  done
  exec kubelet --config "$home/kubelet.yaml" --kubeconfig "$work/$1.kubeconfig" \
    --hostname-override "$1" --node-ip 192.0.2.1
}

# Usage: start_node NAME NUMBER
start_node() {
  configure_node "$@"
  mkdir "$work/logs/$1-pods"
  export work
  export -f run_node spawn eventually fail
  # shellcheck disable=SC2016 # The inner shell expands it.
  spawn "$1-kubelet" unshare --mount bash -euc 'run_node "$1"' node "$1"
  eventually "the node $1" kubectl wait --timeout=0 --for=condition=Ready "node/$1"
}
