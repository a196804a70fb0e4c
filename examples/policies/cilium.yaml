# No workload starts on a node until Cilium's agent is ready there.
#
# Cilium's operator removes this taint too. To leave it to the gate, install Cilium with
# operator.removeNodeTaints=false and operator.setNodeTaints=false.
# With Karpenter, list the taint in each NodePool's startupTaints.
apiVersion: taintwarden.io/v1
kind: Policy
gates:
  - name: network
    taint: node.cilium.io/agent-not-ready=true:NoSchedule
    waitFor:
      daemonSets:
        - {namespace: kube-system, name: cilium}
    timeouts: {scheduling: 2m, readiness: 5m}
  # DaemonSets annotated taintwarden.io/required start once the network is up.
  - name: startup
    after: [network]
    timeouts: {scheduling: 5m, readiness: 9m}
tolerations:
  # On a cluster's first nodes, the agent is not ready until the operator has run.
  - match: {kind: Deployment, namespace: kube-system, name: cilium-operator}
    profile: Gates
