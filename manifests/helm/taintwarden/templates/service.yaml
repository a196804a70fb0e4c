apiVersion: v1
kind: Service
metadata:
  name: taintwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
spec:
  selector: {{- include "taintwarden.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9797, targetPort: metrics}
