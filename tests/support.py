"""Small models for tests."""

import numpy as np
import onnx


def parse(text, opset=18, **weights):
    """A ModelProto from a graph in ONNX's text format, with the keyword arrays as initializers."""
    header = "" if text.lstrip().startswith("<") else f'<ir_version: 10, opset_import: ["": {opset}]>\n'
    proto = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return proto
