apiVersion: v1
kind: ConfigMap
metadata:
  name: taintwarden-policy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
data:
  policy.yaml: |
    apiVersion: taintwarden.io/v1
    kind: Policy
    {{- with omit .Values.policy "apiVersion" "kind" }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
