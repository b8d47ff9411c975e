{{- $name := include "onnxlab.name" . }}
{{- $server := .Values.server }}
{{- $store := .Values.store }}
{{- $env := dict
  "ONNXLAB_HOME" "/var/lib/onnxlab"
  "ONNXLAB_KEYS" "/var/lib/onnxlab-keys"
  "ONNXLAB_LOG_FORMAT" "json"
  "ONNXLAB_PUBLIC_URL" (required "Set publicUrl to the address at which people reach the lab." .Values.publicUrl)
  "ONNXLAB_TLS_NAMES" (printf "%s,%s.%s,%s.%s.svc" $name $name .Release.Namespace $name .Release.Namespace)
  "ONNXLAB_PLAIN_HTTP" $server.plainHttp
  "ONNXLAB_PLAIN_REDIS" .Values.redis.plain
  "ONNXLAB_STORE" (required "Set store.url to s3://BUCKET/PREFIX." $store.url)
  "ONNXLAB_STORE_CACHE_MB" $store.cacheMb
  "ONNXLAB_S3_ENDPOINT" (required "Set store.endpoint to the bucket's server." $store.endpoint)
  "ONNXLAB_S3_REGION" $store.region
  "ONNXLAB_S3_CLOUD_CREDENTIALS" $store.cloudCredentials
  "ONNXLAB_S3_PLAIN_HTTP" $store.plainHttp
}}
{{- $mounted := dict "keys" $server.keysSecret }}
{{- with .Values.redis.caSecret }}
{{- $_ := set $mounted "redis-ca" . }}
{{- $_ := set $env "ONNXLAB_CA_FILE" "/var/lib/onnxlab-redis-ca/ca.pem" }}
{{- end }}
{{- with $store.caSecret }}
{{- $_ := set $mounted "store-ca" . }}
{{- $_ := set $env "ONNXLAB_S3_CA_FILE" "/var/lib/onnxlab-store-ca/ca.pem" }}
{{- end }}
{{- $needed := list "ONNXLAB_DATABASE_URL" "ONNXLAB_BROKER_URL" }}
{{- if not $store.cloudCredentials }}
{{- $needed = concat $needed (list "ONNXLAB_S3_ACCESS_KEY_ID" "ONNXLAB_S3_SECRET_ACCESS_KEY") }}
{{- end }}
{{- range $key, $value := $server.env }}
{{- if has $key $needed }}
{{- fail (printf "Put %s in the Secret %s, and not in server.env." $key $server.secret) }}
{{- else if eq $key "ONNXLAB_TLS_NAMES" }}
{{- $_ := set $env $key (printf "%s,%s" (get $env $key) $value) }}
{{- else }}
{{- $_ := set $env $key $value }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "onnxlab.serverLabels" . | nindent 4 }}
  annotations: {{ toJson $server.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "onnxlab.serverLabels" . | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  # A new version migrates the database, which an old one must then not use. Workers wait it out.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "onnxlab.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "onnxlab.serverLabels" . | nindent 8 }}
      annotations: {{ toJson $server.podAnnotations }}
    spec:
      {{- include "onnxlab.pod" (list . $server) | nindent 6 }}
      serviceAccountName: {{ $name }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{- include "onnxlab.anyWorker" . | nindent 16 }}
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "onnxlab.serverLabels" . | nindent 20 }}
      containers:
        - name: server
          image: {{ required "Set images.server to an image built from api/Dockerfile." .Values.images.server | quote }}
          {{- include "onnxlab.container" (list . $server) | nindent 10 }}
          command: [onnxlab, serve, --host=0.0.0.0, --port={{ $server.port }}, --worker-port={{ $server.workerPort }}]
          ports:
            - {name: web, containerPort: {{ $server.port }}}
            - {name: workers, containerPort: {{ $server.workerPort }}}
          envFrom: {{ concat (list (dict "secretRef" (dict "name" $server.secret))) $server.envFrom | toJson }}
          env:
            {{- include "onnxlab.env" $env | nindent 12 }}
            # By name too, so that no pod starts without one and keeps its data on its own disk.
            {{- range $needed }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $server.secret }}, key: {{ . }}}
            {{- end }}
          # Only readiness asks about the database, as a restart would not bring that back.
          startupProbe:
            httpGet: {scheme: HTTPS, port: workers, path: /ca.pem}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900 # A big lab's migration can take minutes.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: workers, path: /ca.pem}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          readinessProbe:
            httpGet: {scheme: HTTPS, port: workers, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            - {name: home, mountPath: /var/lib/onnxlab}
            - {name: tmp, mountPath: /tmp}
            {{- range $volume, $_ := $mounted }}
            - {name: {{ $volume }}, mountPath: /var/lib/onnxlab-{{ $volume }}, readOnly: true}
            {{- end }}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- /* Helm adds a given kind of volume to the default one. */}}
        {{- $home := $server.homeVolume }}
        - {{ merge (dict "name" "home") (ternary (omit $home "emptyDir") $home (gt (len $home) 1)) | toJson }}
        - {name: tmp, emptyDir: {}}
        {{- range $volume, $secret := $mounted }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288} # 0440
        {{- end }}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "onnxlab.serverLabels" . | nindent 4 }}
  annotations: {{ toJson $server.serviceAnnotations }}
spec:
  type: {{ $server.serviceType }}
  selector: {{- include "onnxlab.serverLabels" . | nindent 4 }}
  ports:
    {{- $scheme := ternary "http" "https" $server.plainHttp }}
    - {name: {{ $scheme }}, appProtocol: {{ $scheme }}, port: {{ $server.port }}, targetPort: web}
    - {name: workers, appProtocol: https, port: {{ $server.workerPort }}, targetPort: workers}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "onnxlab.serverLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "onnxlab.serverLabels" . | nindent 6 }}
