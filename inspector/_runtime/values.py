"""The types of values at run time: arrays, lists for sequences, dicts for maps, and None for an empty optional."""

from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from inspector._graph.types import TensorType, elem_type_of


def type_of(value: Any) -> TensorType:
    if isinstance(value, np.ndarray | np.generic):
        return TensorType(elem_type_of(value.dtype), value.shape)
    if isinstance(value, dict):
        return TensorType(container="map")
    if isinstance(value, list):
        return TensorType(type_of(value[0]).elem_type if value else 0, container="sequence")
    return TensorType(container="optional")


def size_of(value: Any) -> int:
    return sum(map(size_of, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


def type_proto_of(value: Any) -> TypeProto:
    """A type with no shape. What an empty container would hold is taken to be float32."""
    if value is None:
        return helper.make_optional_type_proto(type_proto_of(np.float32(0)))
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_proto_of(value[0] if value else np.float32(0)))
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        item = np.float32(item) if isinstance(item, float) else item
        return helper.make_map_type_proto(elem_type_of(np.asarray(key).dtype), type_proto_of(item))
    return helper.make_tensor_type_proto(elem_type_of(np.asarray(value).dtype), None)


def parse_type(text: str) -> TypeProto:
    """A type as onnxruntime spells it, such as "seq(map(int64,tensor(float)))"."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(parse_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(parse_type(inner))
    if kind == "map":
        key, _, item = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), parse_type(item))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value((inner or kind).upper()), None)
