"""ONNX for C++ frameworks: raw jets in, indices and probabilities out."""
