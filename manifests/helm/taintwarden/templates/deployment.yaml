{{- $selector := dict "matchLabels" (include "taintwarden.selector" . | fromYaml) -}}
{{- $tlsSecret := include "taintwarden.mountedTlsSecret" . -}}
{{- $machines := .Values.machinesKubeconfig -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taintwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  selector: {{- toYaml $selector | nindent 4 }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A new pod may find its ports free only where an old one has left.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{- include "taintwarden.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: taintwarden
      {{- include "taintwarden.pod" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ deepCopy . | merge (dict "labelSelector" (.labelSelector | default $selector)) | toYaml | indent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - name: taintwarden
          {{- include "taintwarden.container" . | nindent 10 }}
          args:
            - serve
            - --webhook-address=:{{ include "taintwarden.webhookPort" . }}
            - --bind-address=:{{ int .Values.metrics.port }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- if $tlsSecret }}
            - --tls-dir=/tls
            {{- end }}
            {{- if $machines.secretName }}
            - --machines-kubeconfig=/machines/{{ $machines.key }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: {{ include "taintwarden.webhookPort" . }}}
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
      {{- if or $tlsSecret $machines.secretName }}
          volumeMounts:
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if $machines.secretName }}
            - {name: machines, mountPath: /machines, readOnly: true}
            {{- end }}
      volumes:
        {{- with $tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $machines.secretName }}
        - {name: machines, secret: {secretName: {{ quote . }}}}
        {{- end }}
      {{- end }}
