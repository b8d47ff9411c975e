# Adds TLS to the API and to Redis, with what api/make-certificates writes to ./tls.

x-ca: &ca ./tls/ca.pem:/var/lib/tls/ca.pem:ro
x-certificate: &certificate ./tls/lab.pem:/var/lib/tls/lab.pem:ro
x-key: &key ./tls/lab.key:/var/lib/tls/lab.key:ro

x-worker: &worker
  environment:
    ONNXLAB_URL: https://server:8000
    ONNXLAB_CA_FILE: /var/lib/tls/ca.pem
  volumes: [*ca]

services:
  redis:
    environment:
      MORE_SETTINGS: |
        port 0
        tls-port 6379
        tls-cert-file /var/lib/tls/lab.pem
        tls-key-file /var/lib/tls/lab.key
        tls-auth-clients no
    volumes: [*ca, *certificate, *key]
    healthcheck:
      test: redis-cli --tls --cacert /var/lib/tls/ca.pem ping | grep -q PONG

  server:
    environment:
      ONNXLAB_BROKER_URL: rediss://:${REDIS_PASSWORD:-}@redis:6379
      ONNXLAB_BROKER_PUBLIC_URL: rediss://${LAB_ADDRESS:-}:${LAB_BROKER_PORT:-6379}
      ONNXLAB_PUBLIC_URL: ${ONNXLAB_PUBLIC_URL:-https://${LAB_ADDRESS:-}:${LAB_PORT:-8000}}
      ONNXLAB_CA_FILE: /var/lib/tls/ca.pem
      ONNXLAB_TLS_CERT: /var/lib/tls/lab.pem
      ONNXLAB_TLS_KEY: /var/lib/tls/lab.key
    volumes: [*ca, *certificate, *key]
    healthcheck:
      test: curl -fsS --noproxy server --cacert /var/lib/tls/ca.pem https://server:8000/healthz

  worker: *worker
  gpu-worker: *worker
