# The server. From the repository's root: docker build -f api/Dockerfile .
# Up to `useradd` it is the same as workers/Dockerfile, so that the two images share those layers.
FROM python:3.11-slim-bookworm
# curl is for health checks, and the others confine what reads a model.
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap curl libseccomp2 \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/source pip install --no-cache-dir -c /source/requirements-dev.txt /source
ENV ONNXLAB_HOME=/var/lib/onnxlab
RUN useradd --uid 10001 --create-home --home-dir $ONNXLAB_HOME onnxlab
# A new volume takes its owner from the folder that it covers.
RUN install -d -o 10001 -g 10001 /var/lib/tls/ca /var/lib/tls/redis
USER 10001
EXPOSE 8000
CMD ["onnxlab", "serve", "--host", "0.0.0.0"]
