{{- $mutated := include "taintwarden.mutated" . | fromJson -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "taintwarden.webhookMetadata" . | nindent 2 }}
webhooks:{{ if not $mutated }} []{{ end }}
  {{- range $resource := list "nodes" "daemonsets" "deployments" }}
  {{- if hasKey $mutated $resource }}
  - name: {{ $resource }}.taintwarden.io
    {{- include "taintwarden.webhookCall" (list $ "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    rules:
      {{- if eq $resource "nodes" }}
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [CREATE]
        scope: Cluster
      {{- else }}
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [{{ $resource }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- end }}
    {{- if eq $resource "deployments" }}
    matchConditions:
      - name: is-not-taintwarden
        expression: >-
          request.namespace != '{{ $.Release.Namespace }}' || object.metadata.?name.orValue('') != 'taintwarden'
    {{- end }}
  {{- end }}
  {{- end }}
