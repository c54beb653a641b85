"""What is tried where onnxruntime lacks a version, an operator or a type. A node that is wrong stays a failure."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from inspector._runtime.worker.sessions import run_model
from inspector._runtime.worker.versions import newest

_TOO_NEW = re.compile(r"Unsupported model IR version|official released onnx opset")
_LACKING = re.compile(
    r"NOT_IMPLEMENTED|not a registered function|No Op registered|is deprecated in|Type Error|"
    r"unsupported|not (currently |yet )?(be )?(support|implement)|only support|"
    r"MLDataType for|construct locale|must have the shape set|Invalid tensor data type",
    re.IGNORECASE,
)
_OLDEST_OPSET = 7  # that onnxruntime has kernels for


def run_otherwise(request: dict[str, Any], error: Exception) -> dict[str, Any]:
    """The reply, by another route, for a model that onnxruntime refused. Raises where there is none."""
    if not (_TOO_NEW.search(str(error)) or _LACKING.search(str(error))):
        raise error
    import onnx

    model, refusal = onnx.load_from_string(request["model"]), str(error)
    for adapt in (_lowered, _raised):
        if adapted := adapt(model):
            try:
                return {**run_model(adapted[0].SerializeToString(), request), "note": adapted[1], "refusal": refusal}
            except Exception as again:
                error = again
    if request["alone"] and (_TOO_NEW.search(str(error)) or _LACKING.search(str(error))):
        with suppress(Exception):  # onnxruntime's complaint says more than the reference's
            return {"values": _reference(model, request), "containers": {}, "reference": str(error)}
    raise error


def _lowered(model: Any) -> tuple[Any, str] | None:
    """The model stamped with versions that onnxruntime knows, where no operator in it has changed since."""
    import onnx

    from inspector._graph.document import walk_nodes

    lowered, changes = onnx.ModelProto(), set()
    lowered.CopyFrom(model)
    if model.ir_version > newest(None):
        lowered.ir_version = newest(None)
        changes.add(f"IR version {model.ir_version} as {lowered.ir_version}")
    for owner, nodes in ((lowered, lowered.graph.node), *((function, function.node) for function in lowered.functions)):
        for opset in owner.opset_import:
            domain = "" if opset.domain == "ai.onnx" else opset.domain
            if domain not in ("", "ai.onnx.ml") or opset.version <= newest(domain):
                continue
            for op in {node.op_type for node in walk_nodes(nodes) if node.domain in (domain, opset.domain)}:
                if onnx.defs.has(op, domain) and (
                    onnx.defs.get_schema(op, opset.version, domain).since_version > newest(domain)
                ):
                    return None
            changes.add(f"opset {opset.version} as {newest(domain)}")
            opset.version = newest(domain)
    note = f"onnxruntime {ort.__version__} is older than the model, and ran {' and '.join(sorted(changes))}."
    return (lowered, note) if changes else None


def _raised(model: Any) -> tuple[Any, str] | None:
    import onnx.version_converter

    version = next((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), _OLDEST_OPSET)
    if version < _OLDEST_OPSET:
        with suppress(Exception):
            note = f"onnxruntime does not run opset {version}, so nodes were converted to opset {_OLDEST_OPSET}."
            converted = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
            converted.graph.ClearField("value_info")  # the converter writes "undefined" for types it does not know
            for output in converted.graph.output:
                output.ClearField("type")
            return converted, note
    return None


def _reference(model: Any, request: dict[str, Any]) -> dict[str, Any]:
    import onnx
    from onnx.reference import ReferenceEvaluator

    from inspector._graph.storage import stored_tensors

    for tensor, *_ in stored_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with Path(request["folder"], entries["location"]).open("rb") as file:
                file.seek(int(entries["offset"]))
                tensor.raw_data = file.read(int(entries["length"]))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    # The reference computes nearly anything, so an invalid node must be stopped here.
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results = ReferenceEvaluator(model).run(request["outputs"], request["feeds"])
    return dict(zip(request["outputs"], results))
