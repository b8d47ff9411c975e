# A worker. From the repository's root: docker build -f workers/Dockerfile .
# Up to `useradd` it is the same as api/Dockerfile, so that the two images share those layers.
FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap curl libseccomp2 \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/source pip install --no-cache-dir -c /source/requirements-dev.txt /source
ENV ONNXLAB_HOME=/var/lib/onnxlab
RUN useradd --uid 10001 --create-home --home-dir $ONNXLAB_HOME onnxlab
# It serves for GPUs too: `onnxlab runtime add cuda` brings CUDA, and Docker the driver.
ENV UV_NO_CACHE=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
CMD ["onnxlab", "worker"]
