{{- if .Values.admissionPolicy.enabled -}}
{{- $apiVersion := "" -}}
{{- range list "v1alpha1" "v1beta1" "v1" -}}
  {{- $candidate := printf "admissionregistration.k8s.io/%s" . -}}
  {{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" $candidate) -}}
    {{- $apiVersion = $candidate -}}
  {{- end -}}
{{- end -}}
{{- if not $apiVersion -}}
  {{- fail "admissionPolicy.enabled needs MutatingAdmissionPolicy, which this cluster does not serve; turn the value off, or turn the feature on in the API server (with `helm template`, pass --api-versions admissionregistration.k8s.io/VERSION/MutatingAdmissionPolicy)" -}}
{{- end -}}
{{- $gates := list -}}
{{- range include "taintwarden.gates" . | fromJsonArray -}}
  {{- if .inject }}{{ $gates = append $gates . }}{{ end -}}
{{- end -}}
{{- if and $gates (eq (dig "mode" "Enforce" (include "taintwarden.policy" . | fromJson)) "Enforce") -}}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: taintwarden
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [CREATE]
  matchConditions:
    - name: is-not-virtual
      expression: >-
        object.metadata.?labels[?'type'].orValue('') != 'virtual-kubelet' &&
        object.metadata.?labels[?'eks.amazonaws.com/compute-type'].orValue('') != 'fargate'
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: taints
      expression: object.?spec.?taints.orValue([])
    - name: isKarpenters
      expression: >-
        'karpenter.sh/nodepool' in variables.labels ||
        variables.taints.exists(t, t.key == 'karpenter.sh/unregistered')
    {{- range $index, $gate := $gates }}
    {{- $first := first .taints }}
    # What the gate {{ .name }} adds: its taint, or nothing.
    - name: gate{{ $index }}
      expression: |-
        {{- include "taintwarden.cel.selects" .selector | nindent 8 -}}
        !variables.taints.exists(t, t.effect == {{ toJson $first.effect }} && t.key in [
          {{- range .taints }}{{ toJson .key }}, {{ end }}])
        {{- if eq (len .taints) 1 }}
        ? [{{ toJson $first }}]
        {{- else }}
        ? [variables.isKarpenters ? {{ toJson $first }} : {{ last .taints | toJson }}]
        {{- end }}
        : []
    {{- end }}
    - name: due
      expression: "[]{{ range $index, $_ := $gates }} + variables.gate{{ $index }}{{ end }}"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.taints) == 0 && size(variables.due) > 0
          ? [JSONPatch{op: 'add', path: '/spec/taints', value: variables.due}]
          : variables.due.map(taint, JSONPatch{op: 'add', path: '/spec/taints/-', value: taint})
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: taintwarden
  labels: {{- include "taintwarden.labels" . | nindent 4 }}
spec:
  policyName: taintwarden
{{- end }}
{{- end }}
