{{/*
CEL that maps a list of objects to what each has at a path such as spec.groups[].taints. What is
absent becomes null, and a value of the wrong type on the way becomes false. It cannot fail, which
matters because a condition that fails refuses the write, even that of a finalizer.
*/}}
{{- define "taintwarden.cel.follow" -}}
{{- $parts := splitn "[]." 2 . -}}
{{- range splitList "." $parts._0 }}
  .map(v, type(v) == map ? v[?'{{ . }}'].orValue(dyn(null)) : v == null ? v : false)
{{- end }}
{{- with $parts._1 }}
  .map(v, type(v) == list ? dyn(v
    {{- include "taintwarden.cel.follow" . | replace "\n" "\n  " }}
    .filter(v, v != null && v != [])) : v == null ? v : false)
{{- end }}
{{- end -}}

{{/* CEL for an entry of taintwarden.machineKinds: there are taints, and they or the role are new. */}}
{{- define "taintwarden.cel.taintsChanged" -}}
{{- $label := ".metadata.?labels[?'cluster.x-k8s.io/control-plane'].hasValue()" -}}
[
{{- range .paths }}
  [object, oldObject]{{ include "taintwarden.cel.follow" . | replace "\n" "\n  " }},
{{- end }}
].exists(taints, taints[0] != null && taints[0] != [] && (taints[0] != taints[1]
{{- if .roleByLabel }} ||
  object{{ $label }} !=
  oldObject{{ $label }}
{{- end }}))
{{- end -}}

{{/* CEL for a LabelSelector over variables.labels, each term followed by &&. */}}
{{- define "taintwarden.cel.selects" -}}
{{- $terms := list -}}
{{- range $key, $value := .matchLabels -}}
  {{- $terms = append $terms (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- range concat $terms (.matchExpressions | default list) -}}
  {{- $term := printf "%s in variables.labels" (toJson .key) -}}
  {{- if has .operator (list "In" "NotIn") -}}
    {{- $values := list -}}
    {{- range .values }}{{ $values = append $values (include "taintwarden.text" .) }}{{ end -}}
    {{- $term = printf "%s && variables.labels[%s] in %s" $term (toJson .key) (toJson $values) -}}
  {{- end -}}
  {{- printf "%s(%s) &&\n" (has .operator (list "NotIn" "DoesNotExist") | ternary "!" "") $term -}}
{{- end -}}
{{- end -}}
