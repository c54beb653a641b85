"""One file per runtime. Each is imported only in the worker process, and follows `protocol.Backend`.

The worker may run in another environment, so these files need only numpy and their own runtime.
"""

DEFAULT = "onnxruntime"
LOADER = "loader"  # the user's own function
TITLES = {DEFAULT: "onnxruntime", "openvino": "OpenVINO", "opencv": "OpenCV"}
