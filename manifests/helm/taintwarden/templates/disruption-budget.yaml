{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: taintwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A broken taintwarden must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "taintwarden.selector" . | nindent 6 }}
{{- end }}
