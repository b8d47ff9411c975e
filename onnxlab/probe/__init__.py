"""The measuring child: the process that loads a model into onnxruntime, and times it.

It is started by path in a runtime's interpreter, where onnxlab is not installed. So it uses only
the standard library, numpy and onnxruntime, imports its own modules relatively, and runs on
Python 3.8.
"""
