apiVersion: v2
name: onnxlab
description: Benchmarks and profiles ONNX models. It needs PostgreSQL, Redis and an S3-compatible bucket.
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
