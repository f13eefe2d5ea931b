"""Interoperability with PyTorch, ONNX and scikit-learn."""
