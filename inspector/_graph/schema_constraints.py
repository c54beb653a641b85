"""Rules on attributes that ONNX's schemas give only in prose. Several of these crash or hang onnxruntime."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from inspector._core.errors import listing
from inspector._graph.graph import Node

Constraint = Callable[[Node, int], Iterator[str]]  # takes the version of the operator

_CONSTRAINTS: dict[str, list[Constraint]] = defaultdict(list)
_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv")
_WINDOWED = (*_CONVOLUTIONS, "AveragePool", "LpPool", "MaxPool", "MaxUnpool", "Col2Im")

_POSITIVE = """
    blocksize dilation dilations group hidden_size kernel_shape kv_num_heads max_gram_length min_gram_length num_groups
    num_outputs num_scan_inputs offset_group output_height output_width p pooled_shape q_num_heads sample_size size
    strides
"""
_NOT_NEGATIVE = """
    batch_dims block_size max_skip_count num_heads output_padding rotary_embedding_dim sampling_ratio split
"""
LEAST = dict.fromkeys(_POSITIVE.split(), 1) | dict.fromkeys(_NOT_NEGATIVE.split(), 0)


def broken_constraints(node: Node, version: int) -> Iterator[str]:
    """The rules that a node of the default domain breaks. Its attributes are known to have the right types."""
    if None in node.attributes.values():  # the oldest files leave out an attribute's type
        return
    for name, value in node.attributes.items():
        if name in LEAST and isinstance(value, int | tuple):
            least = min(value, default=1) if isinstance(value, tuple) else value
            if isinstance(least, int) and least < LEAST[name]:
                yield f"{name}={value} must be at least {LEAST[name]}"
    for constraint in _CONSTRAINTS.get(node.op, ()):
        yield from constraint(node, version)


def _constrains(*ops: str) -> Callable[[Constraint], Constraint]:
    def register(constraint: Constraint) -> Constraint:
        for op in ops:
            _CONSTRAINTS[op].append(constraint)
        return constraint

    return register


@_constrains(*_WINDOWED)
def _one_entry_per_spatial_axis(node: Node, version: int) -> Iterator[str]:
    given = {name: value for name, value in node.attributes.items() if isinstance(value, tuple) and value}
    pads = given.get("pads", ())
    ranks = {name: len(given[name]) for name in ("kernel_shape", "strides", "dilations") if name in given}
    if len(pads) % 2:
        yield f"pads={pads} must hold a start and an end for each spatial axis"
    elif len({*ranks.values(), *([len(pads) // 2] if pads else [])}) > 1:
        shown = ", ".join(f"{name}={given[name]}" for name in (*ranks, "pads") if name in given)
        yield f"{shown} disagree on the number of spatial axes (pads has two entries for each, the others one)"


@_constrains(*_WINDOWED)
def _padding(node: Node, version: int) -> Iterator[str]:
    pads, automatic = node.attributes.get("pads", ()), node.attributes.get("auto_pad") or "NOTSET"
    if min(pads, default=0) < 0:
        yield f"pads={pads} must be at least 0"
    # onnxruntime refuses a convolution that has both, even where the pads are zero.
    if automatic != "NOTSET" and (any(pads) or (pads and node.op in _CONVOLUTIONS)):
        yield f"auto_pad={automatic!r} and pads={pads} exclude each other: clear one of them"


@_constrains("Transpose")
def _permutation(node: Node, version: int) -> Iterator[str]:
    perm = node.attributes.get("perm", ())
    if sorted(perm) != list(range(len(perm))):
        yield f"perm={perm} must hold each of 0 to {len(perm) - 1} once"


@_constrains("CenterCropPad", "Resize", "Slice", "Unsqueeze")
def _each_axis_once(node: Node, version: int) -> Iterator[str]:
    axes = node.attributes.get("axes", ())
    if len(set(axes)) < len(axes):
        yield f"axes={axes} repeats an axis"


@_constrains("Split")
def _one_part_per_output(node: Node, version: int) -> Iterator[str]:
    count, sizes = node.attributes.get("num_outputs"), node.attributes.get("split")
    has_sizes = len(node.inputs) > 1 and bool(node.inputs[1])
    if count is not None and count != len(node.outputs):
        yield f"num_outputs={count} must equal the number of its outputs, {len(node.outputs)}"
    if sizes and len(sizes) != len(node.outputs):
        yield f"split={sizes} must have one size for each of its {len(node.outputs)} outputs"
    if version >= 18 and has_sizes == (count is not None):
        yield "it needs either the input split or the attribute num_outputs, and not both"


@_constrains("Einsum")
def _equation(node: Node, version: int) -> Iterator[str]:
    equation = node.attributes["equation"]
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, letters = left.split(","), right.replace(".", "")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", term) for term in (*terms, right)):
        yield f"equation={equation!r} may hold only letters and one '...' in each term, as in 'bij,bjk->bik'"
    elif len(terms) != len(node.inputs):
        yield f"equation={equation!r} has {len(terms)} terms for {len(node.inputs)} inputs"
    elif arrow and (len(set(letters)) < len(letters) or not set(letters) <= set(left)):
        yield f"in equation={equation!r}, each letter after '->' must come once, and also come before it"


@_constrains("Constant")
def _one_value(node: Node, version: int) -> Iterator[str]:
    values = [name for name in node.attributes if not name.startswith("__")]
    if len(values) != 1:
        yield f"it needs exactly one value attribute, and has {listing(values)}"


@_constrains("GRU", "LSTM", "RNN")
def _activations_per_direction(node: Node, version: int) -> Iterator[str]:
    given = node.attributes.get("activations", ())
    needed = {"RNN": 1, "GRU": 2, "LSTM": 3}[node.op] * (
        2 if node.attributes.get("direction") == "bidirectional" else 1
    )
    # RNN's own default has two entries, whatever the direction.
    if given and len(given) != needed and (node.op, len(given)) != ("RNN", 2):
        yield f"activations={given} must have {needed} entries for this direction"


@_constrains("BatchNormalization")
def _statistics_only_in_training(node: Node, version: int) -> Iterator[str]:
    training = node.attributes.get("training_mode", 0)
    if version >= 14 and not training and any(node.outputs[1:]):
        yield "with training_mode=0 it has one output only"
    if training and len(node.outputs) != 3:
        yield "with training_mode=1 it needs three outputs"


@_constrains("ReverseSequence")
def _distinct_axes(node: Node, version: int) -> Iterator[str]:
    if node.attributes.get("batch_axis", 1) == node.attributes.get("time_axis", 0):
        yield "batch_axis and time_axis must differ"


@_constrains("Upsample")
def _only_enlarges(node: Node, version: int) -> Iterator[str]:
    if min(scales := node.attributes.get("scales", ()), default=1) < 1:
        yield f"scales={scales} must be at least 1"


@_constrains("Slice")
def _one_range_per_axis(node: Node, version: int) -> Iterator[str]:
    if len({len(node.attributes[name]) for name in ("starts", "ends", "axes") if name in node.attributes}) > 1:
        yield "starts, ends and axes must be equally long"


@_constrains("Resize")
def _cropping_needs_a_region(node: Node, version: int) -> Iterator[str]:
    given = node.attributes
    if given.get("coordinate_transformation_mode") == "tf_crop_and_resize" and not any(node.inputs[1:2]):
        yield "coordinate_transformation_mode='tf_crop_and_resize' needs the input roi"


@_constrains("Scan")
def _one_entry_per_scanned_tensor(node: Node, version: int) -> Iterator[str]:
    if version >= 9 and isinstance(inputs := node.attributes.get("num_scan_inputs"), int):
        counts = {"input": inputs, "output": len(node.outputs) - (len(node.inputs) - inputs)}
        for side, count in counts.items():
            for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
                if (value := node.attributes.get(name)) and len(value) != count:
                    yield f"{name}={value} must have one entry for each scanned {side}, and there are {count}"
