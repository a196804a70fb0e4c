# No workload starts on a node until Istio can capture its traffic there.
#
# This is for ambient mode. With sidecars there is no ztunnel: remove its line.
# Leave istiod's own untaint controller off. With Karpenter, list the taint in each NodePool's
# startupTaints.
apiVersion: taintwarden.io/v1
kind: Policy
gates:
  - name: mesh
    taint: cni.istio.io/not-ready:NoSchedule
    waitFor:
      daemonSets:
        - {namespace: istio-system, name: istio-cni-node}
        - {namespace: istio-system, name: ztunnel}
    # A pod that started without the mesh would bypass its policies.
    onTimeout: Hold
tolerations:
  # On a cluster's first nodes, ztunnel is not ready until istiod runs and DNS can find it.
  - match: {kind: Deployment, namespace: istio-system, selector: {matchLabels: {app: istiod}}}
    profile: Gates
  - match: {kind: Deployment, namespace: kube-system, name: coredns}
    profile: Gates
