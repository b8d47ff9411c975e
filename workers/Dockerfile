# A worker. From the repository's root: docker build -f workers/Dockerfile .
# It serves for GPUs too: `onnxlab runtime add cuda` brings CUDA, and Docker the driver.
FROM python:3.11-slim-bookworm
RUN --mount=target=/source pip install --no-cache-dir -c /source/requirements-dev.txt /source
ENV ONNXLAB_HOME=/var/lib/onnxlab UV_NO_CACHE=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 10001 --create-home --home-dir $ONNXLAB_HOME onnxlab
USER 10001
CMD ["onnxlab", "worker"]
