{{- include "gridtls.defaults" . -}}
{{- range $name, $values := include "gridtls.enabled" . | fromYaml }}
{{- /* Otherwise glibc gives each thread a heap of its own, and keeps the peak of each. */}}
{{- $tunables := "glibc.malloc.arena_max=1" }}
{{- /* glibc then maps a large CRD's buffers apart, and gives them back once it is read. On the heap they would stay. */}}
{{- if eq $name "ca-injector" }}{{ $tunables = print $tunables ":glibc.malloc.mmap_threshold=8192" }}{{ end }}
{{- $env := $values.env | default list }}
{{- $names := list }}{{ range $env }}{{ $names = append $names .name }}{{ end }}
{{- if not (has "GLIBC_TUNABLES" $names) }}{{ $env = prepend $env (dict "name" "GLIBC_TUNABLES" "value" $tunables) }}{{ end }}
{{- $values = set (deepCopy $values) "env" $env }}
{{- $it := dict "root" $ "name" (printf "gridtls-%s" $name) "binary" (printf "%s-controller" $name) "values" $values "image" $values.image }}
{{- include "gridtls.workload" (merge (dict "flags" (include "gridtls.flags" (list $ $name) | fromYaml)) $it) }}

{{- /* The rules that hold in each namespace, and under "" those that hold everywhere. */}}
{{- $rights := tpl ($.Files.Get (printf "roles/%s.yaml" $name)) $ | fromYaml }}
{{- $enabledList := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "gridtls-controllers") "verbs" (list "list" "watch") }}
{{- $rules := dict "" $rights.cluster $.Release.Namespace (concat ($rights.release | default list) (include "gridtls.leaseRules" $it | fromYamlArray) (list $enabledList)) }}
{{- $watched := ternary (list "") (append $.Values.watchNamespaces $.Release.Namespace | uniq) (empty $.Values.watchNamespaces) }}
{{- range $namespace := ternary list $watched (empty $rights.watched) }}
  {{- $_ := set $rules $namespace (concat (get $rules $namespace | default list) $rights.watched) }}
{{- end }}
{{- /* Kubernetes keeps the Events of cluster-scoped objects in `default`. */}}
{{- if $rights.clusterEvents }}
  {{- $namespace := ternary "" "default" (empty $.Values.watchNamespaces) }}
  {{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create") }}
  {{- $_ := set $rules $namespace (append (get $rules $namespace | default list) $events | uniq) }}
{{- end }}
{{- range $namespace, $held := $rules }}
{{- include "gridtls.role" (merge (dict "namespace" $namespace "rules" $held) $it) }}
{{- end }}
{{- end }}
