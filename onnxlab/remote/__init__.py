"""A lab as its users reach it: the client that the commands and `onnxlab.Lab` share."""
