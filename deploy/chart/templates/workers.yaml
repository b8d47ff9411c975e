{{- $lab := include "onnxlab.name" . }}
{{- range $group, $given := .Values.workers }}
{{- $own := mergeOverwrite (deepCopy $.Values.workerDefaults) (omit $given "replicas") }}
{{- $replicas := ternary $given.replicas $own.replicas (hasKey $given "replicas") | int }}
{{- if $replicas }}
{{- $labels := include "onnxlab.labels" $ | fromYaml | merge (dict "app.kubernetes.io/component" "worker" "onnxlab/group" $group) }}
{{- $env := dict
  "ONNXLAB_HOME" "/var/lib/onnxlab"
  "ONNXLAB_LOG_FORMAT" "json"
  "ONNXLAB_URL" (printf "https://%s:%d" $lab (int $.Values.server.workerPort))
}}
{{- range $key, $value := $own.env }}
{{- if eq $key "ONNXLAB_TOKEN" }}{{ fail (printf "Put ONNXLAB_TOKEN in the Secret %s." $own.tokenSecret) }}{{ end }}
{{- $_ := set $env $key $value }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $lab }}-{{ $group }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ $replicas }}
  serviceName: {{ $lab }}-{{ $group }} # There is no such Service, as a worker listens on no port.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      {{- include "onnxlab.pod" (list $ $own) | nindent 6 }}
      {{- with $own.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # Pods cannot share the host's lock, so no two workers may share a node.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{- include "onnxlab.anyWorker" $ | nindent 14 }}
      containers:
        - name: worker
          image: {{ default $.Values.images.worker $own.image | required "Set images.worker to an image built from workers/Dockerfile." | quote }}
          {{- include "onnxlab.container" (list $ $own) | nindent 10 }}
          command:
            {{- with $own.runtimes }}
            # uv's cache spares each further try the download.
            - sh
            - -ec
            - |
              for runtime in $0; do
                test -d "$ONNXLAB_HOME/worker/runtimes/$runtime" || UV_NO_CACHE=0 onnxlab runtime add "$runtime"
                onnxlab runtime check "$runtime"
              done
              exec "$@"
            - {{ join " " . | quote }}
            {{- end }}
            - onnxlab
            - worker
            {{- range $key, $value := mergeOverwrite (dict "group" $group) $own.labels }}
            - {{ printf "--label=%s=%s" $key (include "onnxlab.text" $value) | replace "$" "$$" | quote }}
            {{- end }}
          envFrom: {{ toJson $own.envFrom }}
          env:
            {{- include "onnxlab.env" $env | nindent 12 }}
            - name: ONNXLAB_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ONNXLAB_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $own.tokenSecret }}, key: ONNXLAB_TOKEN}
          # Seldom, since it takes processor time from whatever is being measured. There is no
          # liveness probe: it would end measurements whenever the servers are away.
          readinessProbe:
            exec:
              command: [sh, -c, 'find "$ONNXLAB_HOME/worker/heartbeat" -mmin -1 | grep -q .']
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - {name: home, mountPath: /var/lib/onnxlab}
            - {name: tmp, mountPath: /tmp}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
  # It keeps the host's id, its runtimes and its calibrations.
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage }}}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $lab }}-{{ $group }}
  labels: {{ toJson $labels }}
spec:
  podSelector:
    matchLabels: {{ toJson $labels }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: {{ $.Values.server.workerPort }}}]
      to:
        - podSelector:
            matchLabels: {{- include "onnxlab.serverLabels" $ | nindent 14 }}
    - ports: [{port: {{ $.Values.redis.port }}}]
    {{- if $own.runtimes }}
    - ports: [{port: 443}]
    {{- end }}
    {{- range $.Values.networkPolicy.moreEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
