# The server. From the repository's root: docker build -f api/Dockerfile .
FROM python:3.11-slim-bookworm
# curl is for health checks.
RUN apt-get update && apt-get install -y --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/source pip install --no-cache-dir -c /source/requirements-dev.txt /source
ENV ONNXLAB_HOME=/var/lib/onnxlab
RUN useradd --uid 10001 --create-home --home-dir $ONNXLAB_HOME onnxlab
USER 10001
EXPOSE 8000
CMD ["onnxlab", "serve", "--host", "0.0.0.0"]
