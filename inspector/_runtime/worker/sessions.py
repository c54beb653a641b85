"""Running one model on onnxruntime."""

import ctypes
import re
from typing import Any

import numpy as np
import onnxruntime as ort

from inspector._runtime.worker.recent import recent

CPU = "CPUExecutionProvider"
_LEVELS = {
    "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_BEYOND_NUMPY = re.compile(r"\b(bfloat16|float[468](?!\d)\w*|u?int[24])\b")

ort.set_default_logger_severity(4)
ort.disable_telemetry_events()


class BadSettings(Exception):
    """The `Runtime` is at fault, not the model."""


def run(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return run_model(request["model"], request)
    except BadSettings:
        raise
    except Exception as error:
        from inspector._runtime.worker.fallback import run_otherwise

        return run_otherwise(request, error)


def run_model(model: bytes, request: dict[str, Any]) -> dict[str, Any]:
    key = (model, request["reuse"], request["folder"], repr(request["settings"])) if request["reuse"] else None
    session = recent.get(key, lambda: _session(model, _options(request), request))
    types = {output.name: output.type for output in session.get_outputs()}
    if request["types_only"]:
        return {"types": types}
    containers = {name: kind for name, kind in types.items() if not kind.startswith("tensor(")}
    return {"values": _outputs(session, request["outputs"], request["feeds"]), "containers": containers}


def profile(request: dict[str, Any]) -> dict[str, Any]:
    """Write onnxruntime's profile, and the graph that it ran, into the given folder."""
    folder, saved = request["profile"], True
    options = _options(request)
    options.enable_profiling = True
    options.profile_file_prefix = f"{folder}/profile"
    options.optimized_model_filepath = f"{folder}/optimized.onnx"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    try:
        session = _session(request["model"], options, request)
    except Exception as error:
        if "compiled nodes" not in str(error):  # a graph that a provider has compiled cannot be saved
            raise
        options.optimized_model_filepath, saved = "", False
        session = _session(request["model"], options, request)
    for _ in range(request["repeats"]):
        _outputs(session, request["outputs"], request["feeds"])
    return {"events": session.end_profiling(), "saved": saved}


def _options(request: dict[str, Any]) -> ort.SessionOptions:
    settings, options = request["settings"], ort.SessionOptions()
    options.graph_optimization_level = _LEVELS[settings["level"]]
    options.intra_op_num_threads = settings["threads"]
    options.log_severity_level = 4
    if request["frugal"]:
        # An arena pays off from the second run on. Until then it only holds on to memory.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    entries = {"session.intra_op.allow_spinning": "0"} if request["frugal"] else {}
    if request["folder"]:
        entries["session.model_external_initializers_file_folder_path"] = request["folder"]
    try:
        for key, value in {**entries, **settings["config"]}.items():
            options.add_session_config_entry(key, value)
        for library in settings["libraries"]:
            options.register_custom_ops_library(library)
    except Exception as error:
        raise BadSettings(f"onnxruntime refuses the Runtime's config or custom operator library: {error}") from None
    return options


def _session(model: bytes, options: ort.SessionOptions, request: dict[str, Any]) -> ort.InferenceSession:
    settings, available = request["settings"], ort.get_available_providers()
    for name in settings["providers"]:
        if name not in available:
            raise BadSettings(
                f"The provider {name!r} is not available in this onnxruntime ({ort.__version__}). "
                f"Available: {', '.join(map(repr, available))}. Choose among those, or install a build that has it."
            )
    session = ort.InferenceSession(
        model,
        options,
        settings["providers"],
        settings["provider_options"],
        disabled_optimizers=settings["disabled_optimizers"],
        enable_fallback=0,
    )
    for name in settings["providers"]:
        if name not in session.get_providers():
            raise BadSettings(
                f"The provider {name!r} is installed but did not start, so the model would run elsewhere. "
                "Check its libraries and drivers, or choose another provider."
            )
    return session


def _outputs(session: ort.InferenceSession, names: list[str], feeds: dict[str, Any]) -> dict[str, Any]:
    feeds = {name: value for name, value in feeds.items() if value is not None}
    if not any(_BEYOND_NUMPY.search(output.type) for output in session.get_outputs()):
        feeds = {name: _ort_value(value) if _beyond_numpy(value) else value for name, value in feeds.items()}
        return dict(zip(names, session.run(names, feeds)))
    if any(not isinstance(value, np.ndarray) or value.dtype.kind == "O" for value in feeds.values()):
        raise NotImplementedError("onnxruntime's Python API does not support these inputs and outputs together")
    results = session.run_with_ort_values(names, {name: _ort_value(value) for name, value in feeds.items()})
    return {name: _array(result) for name, result in zip(names, results)}


def _beyond_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__ != "numpy"


def _ort_value(array: np.ndarray) -> ort.OrtValue:
    if not _beyond_numpy(array):
        return ort.OrtValue.ortvalue_from_numpy(array)
    from onnx.numpy_helper import from_array

    tensor = from_array(array)  # packs the types of less than a byte
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    if data := tensor.raw_data:
        ctypes.memmove(value.data_ptr(), data, min(len(data), value.tensor_size_in_bytes()))
    return value


def _array(value: ort.OrtValue) -> np.ndarray:
    if not value.is_tensor():
        raise NotImplementedError(f"onnxruntime's Python API does not support {value.data_type()} here")
    if not _BEYOND_NUMPY.search(value.data_type()):
        return value.numpy()
    from onnx import TensorProto
    from onnx.numpy_helper import to_array

    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data))
