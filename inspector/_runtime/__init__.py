"""The values that tensors take on onnxruntime."""
