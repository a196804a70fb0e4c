# No workload starts on a node until the Datadog Agent is ready there, so that its first logs,
# traces and metrics are not lost. Turn the operator's own untaint controller off.
#
# With Karpenter, list the taint in each NodePool's startupTaints.
apiVersion: taintwarden.io/v1
kind: Policy
gates:
  - name: datadog
    taint: agent.datadoghq.com/not-ready=presence:NoSchedule
    waitFor:
      daemonSets:
        # The operator names each Agent DaemonSet after its DatadogAgent or profile.
        - selector: {matchLabels: {agent.datadoghq.com/component: agent}}
    # A node without telemetry is better than no node.
    timeouts: {scheduling: 5m, readiness: 10m}
    onTimeout: Release
