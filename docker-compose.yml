# A whole lab on one machine, which other hosts can join: `make .env && docker compose up -d`.
# docs/operations.md describes it.
name: onnxlab

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

# Seldom, since a check takes processor time from whatever is being measured.
x-health: &health
  interval: 30s
  timeout: 10s
  start_period: 2m
  start_interval: 1s

x-worker-settings: &worker-settings
  ONNXLAB_HOME: /var/lib/onnxlab
  ONNXLAB_HOST_LOCK: /var/lib/host-lock
  ONNXLAB_URL: https://server:8443
  ONNXLAB_CA_FILE: /var/lib/tls/ca/ca.pem
  ONNXLAB_TOKEN: ${ONNXLAB_WORKER_TOKEN:?run `make .env` to make random passwords}
  # The address that the lab advertises is for other machines.
  ONNXLAB_BROKER_ADDRESS: redis:6379
  ONNXLAB_ALLOW_UNCONFINED: ${ONNXLAB_ALLOW_UNCONFINED:-0}
  ONNXLAB_INSTALL_RELEASES: ${ONNXLAB_INSTALL_RELEASES:-0}
  ONNXLAB_LOG_FORMAT: json

# The folder that workers and commands outside Docker lock too.
x-host-lock: &host-lock ${ONNXLAB_HOST_LOCK:-/tmp/onnxlab-host.lock}:/var/lib/host-lock:ro

x-ca: &ca ca:/var/lib/tls/ca:ro

x-worker-health: &worker-health
  <<: *health
  test: find "$$ONNXLAB_HOME/worker/heartbeat" -mmin -1 | grep -q .

x-worker: &worker
  <<: *service
  build: {context: ., dockerfile: workers/Dockerfile}
  depends_on:
    server: {condition: service_healthy}
  stop_grace_period: 30s

services:
  # Makes the lab's CA on the first start, then Redis's certificate, and ends. The CA's key stays in
  # the server's volume.
  certificates:
    <<: *service
    restart: "no"
    build: {context: ., dockerfile: api/Dockerfile}
    command:
      - onnxlab
      - ca
      - --output=/var/lib/tls/ca/ca.pem
      - --redis=/var/lib/tls/redis/redis.pem
      - --tls-names=redis,${LAB_ADDRESS:-},${ONNXLAB_TLS_NAMES:-}
    environment:
      ONNXLAB_HOME: /var/lib/onnxlab
    volumes: ["server:/var/lib/onnxlab", "ca:/var/lib/tls/ca", "redis-tls:/var/lib/tls/redis"]
    network_mode: none

  postgres:
    <<: *service
    image: postgres:17-bookworm
    user: postgres
    command: [postgres]
    environment:
      POSTGRES_USER: onnxlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run `make .env` to make random passwords}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      <<: *health
      # Over TCP, since the image's set-up runs a server of its own on the socket.
      test: pg_isready --quiet --host 127.0.0.1 --username onnxlab

  redis:
    <<: *service
    image: redis:7.4-bookworm
    user: "10001"
    # Settings come on standard input, which keeps the password out of `ps`.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$REDISCLI_AUTH
        save ""
        maxmemory 128mb
        port 0
        tls-port 6379
        tls-cert-file /var/lib/tls/redis/redis.pem
        tls-key-file /var/lib/tls/redis/redis.pem
        tls-auth-clients no
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run `make .env` to make random passwords}
    tmpfs: [/data] # Nothing in the broker needs keeping.
    volumes: [*ca, "redis-tls:/var/lib/tls/redis:ro"]
    ports: ["${LAB_BIND:-0.0.0.0}:${LAB_BROKER_PORT:-6379}:6379"]
    depends_on:
      certificates: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: redis-cli --tls --cacert /var/lib/tls/ca/ca.pem ping | grep -q PONG

  server:
    <<: *service
    build: {context: ., dockerfile: api/Dockerfile}
    # Port 8443 is for the workers here. It keeps the lab's own certificate if port 8000 gets
    # another, or is left plain for a proxy.
    command: [onnxlab, serve, --host, 0.0.0.0, --port, "8000", --worker-port, "8443"]
    environment:
      ONNXLAB_HOME: /var/lib/onnxlab
      ONNXLAB_DATABASE_URL: postgresql://onnxlab:${POSTGRES_PASSWORD:-}@postgres/onnxlab
      ONNXLAB_BROKER_URL: rediss://:${REDIS_PASSWORD:-}@redis:6379
      ONNXLAB_BROKER_PUBLIC_URL: rediss://${LAB_ADDRESS:?run `make .env`, or set it to the name by which other hosts reach this one}:${LAB_BROKER_PORT:-6379}
      ONNXLAB_PUBLIC_URL: ${ONNXLAB_PUBLIC_URL:-https://${LAB_ADDRESS:-}:${LAB_PORT:-8000}}
      ONNXLAB_CA_FILE: /var/lib/tls/ca/ca.pem
      ONNXLAB_TLS_NAMES: server,${ONNXLAB_TLS_NAMES:-}
      ONNXLAB_PLAIN_HTTP: ${ONNXLAB_PLAIN_HTTP:-0}
      ONNXLAB_OIDC_ISSUER: ${ONNXLAB_OIDC_ISSUER:-}
      ONNXLAB_OIDC_CLIENT_ID: ${ONNXLAB_OIDC_CLIENT_ID:-}
      ONNXLAB_OIDC_CLIENT_SECRET: ${ONNXLAB_OIDC_CLIENT_SECRET:-}
      ONNXLAB_OIDC_GROUPS: ${ONNXLAB_OIDC_GROUPS:-}
      ONNXLAB_OIDC_GROUPS_CLAIM: ${ONNXLAB_OIDC_GROUPS_CLAIM:-}
      ONNXLAB_OIDC_SCOPES: ${ONNXLAB_OIDC_SCOPES:-}
      ONNXLAB_OIDC_SESSION_HOURS: ${ONNXLAB_OIDC_SESSION_HOURS:-}
      ONNXLAB_CHANNEL_NETWORKS: ${ONNXLAB_CHANNEL_NETWORKS:-}
      ONNXLAB_ALLOW_UNCONFINED: ${ONNXLAB_ALLOW_UNCONFINED:-0}
      ONNXLAB_WORKER_TOKEN: ${ONNXLAB_WORKER_TOKEN:-}
      ONNXLAB_LOG_FORMAT: json
    volumes: ["server:/var/lib/onnxlab", *ca]
    networks: [default, database]
    ports: ["${LAB_BIND:-0.0.0.0}:${LAB_PORT:-8000}:8000"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: curl -fsS --noproxy server --cacert /var/lib/tls/ca/ca.pem https://server:8443/healthz

  worker:
    <<: *worker
    command: [onnxlab, worker, --name, lab-cpu]
    environment: *worker-settings
    volumes: ["worker:/var/lib/onnxlab", *ca, *host-lock]
    healthcheck: *worker-health

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    # It joins only if CUDA runs. uv's cache spares each further try the download.
    command:
      - sh
      - -ec
      - |
        test -d "$$ONNXLAB_HOME/worker/runtimes/cuda" || UV_NO_CACHE=0 onnxlab runtime add cuda
        onnxlab runtime check cuda
        exec onnxlab worker --name lab-gpu
    environment: *worker-settings
    volumes: ["gpu-worker:/var/lib/onnxlab", *ca, *host-lock]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      <<: *worker-health
      start_period: 30m # Its first start downloads CUDA.

networks:
  # Workers run uploaded models, so they are not on it.
  database: {internal: true}

volumes:
  database:
  ca:
  redis-tls:
  server:
  worker:
  gpu-worker:
