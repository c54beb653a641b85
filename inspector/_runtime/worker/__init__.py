"""What runs in the worker process. It imports numpy and onnxruntime, and onnx only where it must."""
