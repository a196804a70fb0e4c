apiVersion: v1
kind: ConfigMap
metadata:
  name: taintwarden-policy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
data:
  {{- if kindIs "string" .Values.policy }}
  policy.yaml: {{ toYaml .Values.policy | indent 2 | trim }}
  {{- else }}
  policy.yaml: |
    apiVersion: taintwarden.io/v1
    kind: Policy
    {{- with omit .Values.policy "apiVersion" "kind" }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
