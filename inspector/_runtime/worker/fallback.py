"""What is tried where onnxruntime lacks a version, an operator or a type. A node that is wrong stays a failure."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime as ort

from inspector._graph.document import walk_nodes
from inspector._graph.storage import stored_tensors
from inspector._runtime.backends.protocol import Request
from inspector._runtime.worker.versions import newest

_OLDEST_OPSET = 7  # that onnxruntime has kernels for


def adapted(serialized: bytes) -> Iterator[tuple[bytes, str]]:
    """The model in other versions that mean the same, each with a note for the user."""
    model = onnx.load_from_string(serialized)
    for adapt in (_lowered, _raised):
        if found := adapt(model):
            yield found[0].SerializeToString(), found[1]


def on_reference(request: Request, refusal: Exception) -> Callable[[list[str], dict[str, Any]], dict[str, Any]]:
    """Runs the model on onnx.reference. If that fails too, onnxruntime's refusal is raised, since it says more."""

    def run(outputs: list[str], feeds: dict[str, Any]) -> dict[str, Any]:
        with suppress(Exception):
            return _reference(onnx.load_from_string(request["model"]), request["folder"], outputs, feeds)
        raise refusal

    return run


def _lowered(model: Any) -> tuple[Any, str] | None:
    """The model stamped with versions that onnxruntime knows, where no operator in it has changed since."""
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


def _reference(model: Any, folder: str, outputs: list[str], feeds: dict[str, Any]) -> dict[str, Any]:
    from onnx.reference import ReferenceEvaluator

    for tensor, *_ in stored_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with Path(folder, entries["location"]).open("rb") as file:
                file.seek(int(entries["offset"]))
                tensor.raw_data = file.read(int(entries["length"]))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    # The reference computes nearly anything, so an invalid node must be stopped here.
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return dict(zip(outputs, ReferenceEvaluator(model).run(outputs, feeds)))
