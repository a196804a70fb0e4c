# No workload starts on a GPU node until NVIDIA's GPU Operator has validated it and its GPUs can
# be allocated. The gate has no taint of its own, so both autoscalers know its key.
apiVersion: taintwarden.io/v1
kind: Policy
gates:
  - name: gpu
    # Use a label that your GPU nodes register with. nvidia.com/gpu.present comes too late.
    nodeSelector: {matchLabels: {pool: gpu}}
    waitFor:
      daemonSets:
        - {namespace: gpu-operator, name: nvidia-operator-validator}
      allocatable: [nvidia.com/gpu]
    # A driver takes minutes to build, and cluster-autoscaler gives up at 15.
    timeouts: {scheduling: never, readiness: 14m}
    onTimeout: Hold
tolerations:
  # Node Feature Discovery, the driver, the toolkit and the device plugin all start before it.
  - match: {namespace: gpu-operator}
    profile: Gates
