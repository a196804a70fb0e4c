# Needs a serving certificate for taintwarden.taintwarden-system.svc in the Secret taintwarden-tls,
# and its authority as the caBundle of each webhook.
---
apiVersion: v1
kind: Namespace
metadata:
  name: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: taintwarden
  namespace: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintwarden
  labels:
    app.kubernetes.io/name: taintwarden
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [taintwarden]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintwarden
  labels:
    app.kubernetes.io/name: taintwarden
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintwarden}
subjects:
  - {kind: ServiceAccount, namespace: taintwarden-system, name: taintwarden}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintwarden
  namespace: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [taintwarden-policy, taintwarden-state]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [taintwarden-state]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [taintwarden]
    verbs: [get, list, watch, update]
  # RBAC cannot limit a create to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintwarden
  namespace: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintwarden}
subjects:
  - {kind: ServiceAccount, namespace: taintwarden-system, name: taintwarden}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: taintwarden-policy
  namespace: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
data:
  policy.yaml: |
    apiVersion: taintwarden.io/v1
    kind: Policy
    mode: Enforce
    gates:
      - name: startup
        inject: true
        waitFor:
          daemonSets:
            - annotation: taintwarden.io/required
        settle: 0s
        timeouts: {scheduling: 5m, readiness: 10m}
        onTimeout: Release
        rearm: Never
    criticalDaemonSets:
      - {namespace: kube-system, priorityClassName: system-node-critical}
    machines: {validate: true, propagate: false}
    metrics: {podDisruptions: true}
---
apiVersion: v1
kind: Service
metadata:
  name: taintwarden
  namespace: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
spec:
  selector:
    app.kubernetes.io/name: taintwarden
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9797, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taintwarden
  namespace: taintwarden-system
  labels:
    app.kubernetes.io/name: taintwarden
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: taintwarden
  template:
    metadata:
      labels:
        app.kubernetes.io/name: taintwarden
    spec:
      serviceAccountName: taintwarden
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      # If every node is held, only taintwarden can release one, so it must be able to run there.
      tolerations:
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/taintwarden-startup, operator: Exists, effect: NoSchedule}
        - {key: readiness.k8s.io/taintwarden-startup, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: taintwarden
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: taintwarden
          image: taintwarden:0.1.0
          args: [serve, --tls-dir, /tls]
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 9797}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: taintwarden-tls}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: taintwarden
  labels:
    app.kubernetes.io/name: taintwarden
  annotations:
    # Keeps AKS from rewriting the selectors.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: nodes.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /mutate}
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [CREATE]
        scope: Cluster
  - name: daemonsets.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /mutate}
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [daemonsets]
        operations: [CREATE, UPDATE]
        scope: Namespaced
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: taintwarden
  labels:
    app.kubernetes.io/name: taintwarden
  annotations:
    # Keeps AKS from rewriting the selectors.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: policy.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: taintwarden-system
    matchConditions:
      - name: is-the-policy
        expression: >-
          object.metadata.?name.orValue('') == 'taintwarden-policy'
  # The rest fail closed, so their conditions let every write pass that sets no taint and changes
  # none: with taintwarden down, Machines can still be scaled and deleted.
  - name: machines.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [machines]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: taints-or-role-set-or-changed
        expression: >-
          object.?spec.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?taints != oldObject.?spec.?taints ||
          object.metadata.?labels[?'cluster.x-k8s.io/control-plane'].hasValue() !=
          oldObject.metadata.?labels[?'cluster.x-k8s.io/control-plane'].hasValue())
  - name: machine-groups.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [machinesets, machinedeployments, machinepools]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: taints-set-or-changed
        expression: >-
          object.?spec.?template.?spec.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?template.?spec.?taints != oldObject.?spec.?template.?spec.?taints)
  - name: clusters.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [clusters]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: taints-set-or-changed
        expression: >-
          object.?spec.?topology.?controlPlane.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?topology.?controlPlane.?taints != oldObject.?spec.?topology.?controlPlane.?taints) ||
          ['machineDeployments', 'machinePools'].exists(list,
          object.?spec.?topology.?workers[?list].orValue([]).map(w, has(w.taints), w.taints).exists(taints, taints != []) &&
          (oldObject == null ||
          object.?spec.?topology.?workers[?list].orValue([]).map(w, has(w.taints), w.taints) !=
          oldObject.?spec.?topology.?workers[?list].orValue([]).map(w, has(w.taints), w.taints)))
  - name: cluster-classes.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [clusterclasses]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: taints-set-or-changed
        expression: >-
          object.?spec.?controlPlane.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?controlPlane.?taints != oldObject.?spec.?controlPlane.?taints) ||
          ['machineDeployments', 'machinePools'].exists(list,
          object.?spec.?workers[?list].orValue([]).map(w, has(w.taints), w.taints).exists(taints, taints != []) &&
          (oldObject == null ||
          object.?spec.?workers[?list].orValue([]).map(w, has(w.taints), w.taints) !=
          oldObject.?spec.?workers[?list].orValue([]).map(w, has(w.taints), w.taints)))
  - name: control-planes.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    rules:
      - apiGroups: [controlplane.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [kubeadmcontrolplanes]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: taints-set-or-changed
        expression: >-
          object.?spec.?machineTemplate.?spec.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?machineTemplate.?spec.?taints != oldObject.?spec.?machineTemplate.?spec.?taints) ||
          object.?spec.?machineTemplate.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?machineTemplate.?taints != oldObject.?spec.?machineTemplate.?taints)
  - name: control-plane-templates.taintwarden.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: taintwarden-system, name: taintwarden, path: /validate}
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    rules:
      - apiGroups: [controlplane.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [kubeadmcontrolplanetemplates]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: taints-set-or-changed
        expression: >-
          object.?spec.?template.?spec.?machineTemplate.?spec.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?template.?spec.?machineTemplate.?spec.?taints != oldObject.?spec.?template.?spec.?machineTemplate.?spec.?taints) ||
          object.?spec.?template.?spec.?machineTemplate.?taints.orValue([]) != [] &&
          (oldObject == null || object.?spec.?template.?spec.?machineTemplate.?taints != oldObject.?spec.?template.?spec.?machineTemplate.?taints)
