"""The newest versions that onnxruntime loads. It does not publish them, so a one-node model asks."""

from contextlib import suppress
from functools import cache


@cache
def newest(domain: str | None) -> int:
    """The newest opset of the domain that onnxruntime loads, or for None the newest IR version."""
    import onnx
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1

    def loads(version: int) -> bool:
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float x) => (float y) {y = Abs(x)}')
        if domain is None:
            model.ir_version = version
        elif domain:
            model.opset_import.add(domain=domain, version=version)
        else:
            model.opset_import[0].version = version
        with suppress(Exception):
            return bool(ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]))
        return False

    known = onnx.IR_VERSION if domain is None else onnx.defs.C.schema_version_map()[domain][1]
    return next(filter(loads, range(known, 0, -1)), known)
