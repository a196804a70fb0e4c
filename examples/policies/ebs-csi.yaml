# No workload starts on a node until the EBS CSI driver has registered there, so that the
# scheduler knows how many volumes the node can attach.
#
# The driver removes this taint too, once it has registered.
# With Karpenter, list the taint in each NodePool's startupTaints.
apiVersion: taintwarden.io/v1
kind: Policy
gates:
  - name: storage
    taint: ebs.csi.aws.com/agent-not-ready:NoSchedule
    # Only where ebs-csi-node runs: elsewhere the driver would never register.
    nodeSelector:
      matchLabels: {kubernetes.io/os: linux}
      matchExpressions:
        - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto, hybrid]}
    waitFor:
      daemonSets:
        - {namespace: kube-system, name: ebs-csi-node}
      csiDrivers: [ebs.csi.aws.com]
