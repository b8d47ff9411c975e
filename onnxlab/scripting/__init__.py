"""What the Python functions and `onnxlab.Lab` share: their arguments, and what they return.

The light client has this package, so numpy, onnx and pandas are imported only where they are used.
"""
