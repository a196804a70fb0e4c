apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "taintwarden.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: policy.taintwarden.io
    {{- include "taintwarden.webhookCall" (list . "/validate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    matchConditions:
      - name: is-the-policy
        expression: >-
          object.metadata.?name.orValue('') == 'taintwarden-policy'
  {{- with include "taintwarden.machineKinds" . | fromJson }}
  # The rest fail closed, except in Audit mode. Their conditions let every write pass that sets no
  # taint and changes none: with taintwarden down, Machines can still be edited and deleted.
  {{- $isAudit := eq (dig "mode" "" (include "taintwarden.policy" $ | fromJson) | toString) "Audit" }}
  {{- range $name, $kind := . }}
  - name: {{ $name }}.taintwarden.io
    {{- include "taintwarden.webhookCall" (list $ "/validate") | nindent 4 }}
    failurePolicy: {{ $isAudit | ternary "Ignore" "Fail" }}
    timeoutSeconds: 5
    rules:
      - apiGroups: [{{ quote $kind.group }}]
        apiVersions: ["*"]
        resources: {{ toJson $kind.resources }}
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: taints-or-role-set-or-changed
        expression: |-
          {{- include "taintwarden.cel.taintsChanged" $kind | nindent 10 }}
  {{- end }}
  {{- end }}
