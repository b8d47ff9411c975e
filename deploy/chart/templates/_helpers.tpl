{{/* Short enough for a group's name and a StatefulSet's suffixes to follow it. */}}
{{- define "onnxlab.name" -}}
{{- $name := ternary .Release.Name (printf "%s-onnxlab" .Release.Name) (contains "onnxlab" .Release.Name) }}
{{- if gt (len $name) 36 }}{{ fail "The release's name is too long: use 28 characters at most." }}{{ end }}
{{- $name }}
{{- end }}

{{- define "onnxlab.labels" -}}
app.kubernetes.io/name: onnxlab
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "onnxlab.serverLabels" -}}
{{ include "onnxlab.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{/* Matches the workers of every lab in the cluster, as a term of an anti-affinity. */}}
{{- define "onnxlab.anyWorker" -}}
topologyKey: kubernetes.io/hostname
namespaceSelector: {}
labelSelector:
  matchLabels: {app.kubernetes.io/name: onnxlab, app.kubernetes.io/component: worker}
{{- end }}

{{/* A value as text. JSON writes a million as 1000000, where `toString` writes 1e+06. */}}
{{- define "onnxlab.text" -}}
{{ ternary (toString .) (toJson .) (kindIs "string" .) }}
{{- end }}

{{/* A map as a container's variables. Kubernetes would expand $(NAME), and halve $$. */}}
{{- define "onnxlab.env" -}}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ include "onnxlab.text" $value | replace "$" "$$" | quote }}}
{{- end }}
{{- end }}

{{/* What servers' and workers' pods share. It takes the chart and the pod's own values. */}}
{{- define "onnxlab.pod" -}}
{{- $values := (first .).Values }}
{{- $own := last . -}}
automountServiceAccountToken: false
enableServiceLinks: false # They would be variables that start with ONNXLAB_.
shareProcessNamespace: true # So that the pod has an init process, which reaps orphans.
{{- if eq $values.confinement "bubblewrap" }}
hostUsers: false # Kubernetes unmasks /proc only in a user namespace.
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  {{- if eq $values.confinement "bubblewrap" }}
  seccompProfile: {type: Unconfined}
  appArmorProfile: {type: Unconfined}
  {{- else }}
  seccompProfile: {type: RuntimeDefault}
  {{- end }}
{{- with $values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (default dict $own.nodeSelector) | toJson }}
tolerations: {{ default list $own.tolerations | toJson }}
{{- end }}

{{- define "onnxlab.container" -}}
{{- $values := (first .).Values -}}
imagePullPolicy: {{ $values.images.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ default dict (last .).resources | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  {{- if eq $values.confinement "bubblewrap" }}
  procMount: Unmasked
  {{- end }}
{{- end }}
