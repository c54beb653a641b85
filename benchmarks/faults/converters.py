"""Real converters and optimisers. Each rewrites a file in place and returns its path."""

import onnx
import onnxsim
import onnxslim
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, path, samples):
        names = [value.name for value in onnx.load(path).graph.input]
        self.feeds = ({name: value.numpy() for name, value in zip(names, args)} for args in samples)

    def get_next(self):
        return next(self.feeds, None)


def static_int8(path, samples, **options):
    quantization.quantize_static(path, path, _Samples(path, samples), **options)
    return path


def dynamic_int8(path, **options):
    # Unsigned weights, since signed ones saturate on some processors and the label would depend on the machine.
    quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8, **options)
    return path


def float16(path):
    return _save_sorted(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def transformer_fusions(path, kind="bert"):
    return _save_sorted(optimize_model(str(path), kind, opt_level=0).model, path)


def simplified(path, **options):
    onnx.save(onnxsim.simplify(onnx.load(path), **options)[0], path)
    return path


def slimmed(path, **options):
    onnx.save(onnxslim.slim(onnx.load(path), **options), path)
    return path


def at_opset(path, version):
    onnx.save(onnx.version_converter.convert_version(onnx.load(path), version), path)
    return path


def declared_dynamic(path, *axes):
    """Rename axes of the first input and forget all other shapes, as scripts that "make a model dynamic" do."""
    model = onnx.load(path)
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size_{axis}"
    del model.graph.value_info[:]
    for output in model.graph.output:
        for axis, dim in enumerate(output.type.tensor_type.shape.dim):
            dim.dim_param = f"{output.name}_{axis}"
    onnx.save(model, path)
    return path


def _save_sorted(model, path):
    wrapped = OnnxModel(model)
    wrapped.topological_sort()
    onnx.save(wrapped.model, path)
    return path
