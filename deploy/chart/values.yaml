# docs/kubernetes.md describes the chart. No value is a secret: each names a Secret that you make.

# Required. Where people and other machines reach the lab, such as https://lab.example.com.
publicUrl: ""

images:
  server: "" # Required. Built from api/Dockerfile.
  worker: "" # Required if there are workers. Built from workers/Dockerfile.
  pullPolicy: IfNotPresent
  pullSecrets: []

store:
  url: "" # Required. s3://BUCKET/PREFIX
  endpoint: "" # Required. Such as https://s3.eu-west-1.amazonaws.com.
  region: us-east-1
  cacheMb: 10240 # For each server.
  caSecret: "" # A Secret with ca.pem, if the endpoint's certificate is not from a public CA.
  cloudCredentials: false # Use the pod's or the node's role, and no access key.
  plainHttp: false

redis:
  port: 6379 # The port in ONNXLAB_BROKER_URL, which the workers' network policy opens.
  caSecret: "" # A Secret with ca.pem, if Redis's certificate is not from a public CA.
  plain: false # Allow redis://, over which the workers' logins travel unencrypted.

# landlock needs Linux 5.13 on the nodes. bubblewrap lifts the container's security profiles.
confinement: landlock

server:
  replicas: 2
  # Holds ONNXLAB_DATABASE_URL, ONNXLAB_BROKER_URL, ONNXLAB_S3_ACCESS_KEY_ID and
  # ONNXLAB_S3_SECRET_ACCESS_KEY. Any other key in it becomes a variable too.
  secret: onnxlab-server
  keysSecret: onnxlab-keys # The files of `onnxlab make-keys`.
  port: 8000
  workerPort: 8443 # Always has the lab's own certificate.
  plainHttp: false # Leave `port` without TLS, for an ingress that cannot speak it to a pod.
  serviceType: ClusterIP
  serviceAnnotations: {}
  serviceAccountAnnotations: {}
  homeVolume: {emptyDir: {}} # Uploads on their way, and the cache. Nothing in it needs keeping.
  env: {} # More settings, such as ONNXLAB_KEEP_FILES_DAYS: 30.
  envFrom: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# What each group of workers has, unless it says otherwise.
workerDefaults:
  replicas: 1 # Each takes a node of its own.
  image: "" # By default images.worker.
  tokenSecret: onnxlab-worker # Holds ONNXLAB_TOKEN.
  labels: {} # For targets. Each worker also has group=NAME.
  runtimes: [] # Presets for `onnxlab runtime add`. The worker joins only if each of them runs.
  storage: 50Gi
  storageClass: ""
  runtimeClassName: ""
  env: {}
  envFrom: []
  volumes: []
  volumeMounts: []
  resources:
    # No limit on the CPU: it would pause the measurements.
    requests: {cpu: 1, memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

workers:
  cpu:
    nodeSelector: {kubernetes.io/arch: amd64}
  gpu:
    replicas: 0
    runtimes: [cuda]
    resources:
      limits: {nvidia.com/gpu: 1}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  arm:
    replicas: 0
    nodeSelector: {kubernetes.io/arch: arm64}

# Workers run uploaded models. This lets them reach only DNS, the servers and Redis's port, and
# port 443 if they have runtimes to download.
networkPolicy:
  enabled: true
  moreEgress: []

ingress:
  enabled: false # For the host in publicUrl.
  className: ""
  tlsSecret: "" # Required with an ingress.
  annotations: {}

serviceMonitor:
  enabled: false
  secret: onnxlab-metrics # Holds `token` and `ca.pem`.
  interval: 60s
  labels: {}
