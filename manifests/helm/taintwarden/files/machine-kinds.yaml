# Where Cluster API's kinds keep their taints, by the webhook that guards them.
machines:
  group: cluster.x-k8s.io
  resources: [machines]
  paths: [spec.taints]
  roleByLabel: true
machine-groups:
  group: cluster.x-k8s.io
  resources: [machinesets, machinedeployments, machinepools]
  paths: [spec.template.spec.taints]
clusters:
  group: cluster.x-k8s.io
  resources: [clusters]
  paths:
    - spec.topology.controlPlane.taints
    - spec.topology.workers.machineDeployments[].taints
    - spec.topology.workers.machinePools[].taints
cluster-classes:
  group: cluster.x-k8s.io
  resources: [clusterclasses]
  paths:
    - spec.controlPlane.taints
    - spec.workers.machineDeployments[].taints
    - spec.workers.machinePools[].taints
control-planes:
  group: controlplane.cluster.x-k8s.io
  resources: [kubeadmcontrolplanes]
  paths:
    - spec.machineTemplate.spec.taints
    - spec.machineTemplate.taints
control-plane-templates:
  group: controlplane.cluster.x-k8s.io
  resources: [kubeadmcontrolplanetemplates]
  paths:
    - spec.template.spec.machineTemplate.spec.taints
    - spec.template.spec.machineTemplate.taints
