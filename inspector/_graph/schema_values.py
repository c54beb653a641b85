"""The values that attributes may take. ONNX's schemas give these only in prose."""

from typing import Any

from onnx import TensorProto

_WINDOWED = "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv"
_RECURRENT = "GRU LSTM RNN"
_SCORED = "LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsembleClassifier TreeEnsembleRegressor"
_COORDINATES = "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
_ACTIVATIONS = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
_BRANCHES = "BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF"

# Operators, attribute, and the values from each version of the operator on.
_ENUMERATIONS: list[tuple[str, str, dict[int, str | tuple[int, ...]]]] = [
    (_WINDOWED, "auto_pad", {1: "NOTSET SAME_UPPER SAME_LOWER VALID"}),
    (_RECURRENT, "direction", {1: "forward reverse bidirectional"}),
    (_RECURRENT, "activations", {1: _ACTIVATIONS}),
    ("Attention", "qk_matmul_output_mode", {1: (0, 1, 2, 3)}),
    ("BitShift", "direction", {1: "LEFT RIGHT"}),
    ("Cast CastLike", "round_mode", {1: "up down nearest"}),
    ("CausalConvWithState", "activation", {1: "none silu swish"}),
    ("DepthToSpace SpaceToDepth", "mode", {1: "DCR CRD"}),
    ("Gelu GeGLU", "approximate", {1: "none tanh"}),
    ("GridSample", "mode", {16: "bilinear nearest bicubic", 20: "linear nearest cubic"}),
    ("GridSample", "padding_mode", {16: "zeros border reflection"}),
    ("ImageDecoder", "pixel_format", {1: "RGB BGR Grayscale"}),
    ("LinearAttention", "update_rule", {1: "linear gated delta gated_delta"}),
    ("LpNormalization", "p", {1: (1, 2)}),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "reduction", {1: "none sum mean"}),
    ("Pad", "mode", {1: "constant reflect edge", 19: "constant reflect edge wrap"}),
    ("Resize", "mode", {10: "nearest linear", 11: "nearest linear cubic"}),
    ("Resize", "nearest_mode", {11: "round_prefer_floor round_prefer_ceil floor ceil"}),
    ("Resize", "keep_aspect_ratio_policy", {18: "stretch not_larger not_smaller"}),
    (
        "Resize",
        "coordinate_transformation_mode",
        {11: f"{_COORDINATES} tf_half_pixel_for_nn", 13: _COORDINATES, 19: f"{_COORDINATES} half_pixel_symmetric"},
    ),
    ("RoiAlign", "mode", {1: "avg max"}),
    ("RoiAlign", "coordinate_transformation_mode", {16: "half_pixel output_half_pixel"}),
    ("Scan", "directions", {1: (0, 1)}),
    ("Scan", "scan_input_directions", {1: (0, 1)}),
    ("Scan", "scan_output_directions", {1: (0, 1)}),
    (
        "ScatterElements ScatterND",
        "reduction",
        {16: "none add mul", 18: "none add mul max min", 29: "none add mul max min mean"},
    ),
    ("StringNormalizer", "case_change_action", {1: "NONE LOWER UPPER"}),
    ("TensorScatter", "mode", {1: "linear circular"}),
    ("TfIdfVectorizer", "mode", {1: "TF IDF TFIDF"}),
    ("Upsample", "mode", {1: "nearest bilinear", 7: "nearest linear"}),
    # ai.onnx.ml and ai.onnx.preview.training
    (_SCORED, "post_transform", {1: "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT"}),
    ("CastMap", "cast_to", {1: "TO_FLOAT TO_STRING TO_INT64"}),
    ("CastMap", "map_form", {1: "DENSE SPARSE"}),
    ("Momentum", "mode", {1: "standard nesterov"}),
    ("Normalizer", "norm", {1: "MAX L1 L2"}),
    ("SVMClassifier SVMRegressor", "kernel_type", {1: "LINEAR POLY RBF SIGMOID"}),
    ("TreeEnsemble", "aggregate_function", {1: (0, 1, 2, 3)}),
    ("TreeEnsemble", "post_transform", {1: (0, 1, 2, 3, 4)}),
    ("TreeEnsembleClassifier TreeEnsembleRegressor", "nodes_modes", {1: _BRANCHES}),
    ("TreeEnsembleRegressor", "aggregate_function", {1: "SUM AVERAGE MIN MAX"}),
]
ENUMERATIONS = {(op, name): versions for ops, name, versions in _ENUMERATIONS for op in ops.split()}

# Integers that are 0 or 1 in every operator that has them.
_FLAGS = """
    align_corners allowzero antialias batch_axis broadcast ceil_mode center_point_box count_include_pad detect_negative
    detect_positive exclude_outside exclusive fmod input_forget interleaved inverse is_case_sensitive is_causal is_test
    keepdims largest layout linear_before_reset new_axis noop_with_empty_axes one_class onesided output_sequence
    periodic reverse saturate select_last_index sorted spatial storage_order time_axis training_mode transA transB
    upper zeros
"""
FLAGS = frozenset(_FLAGS.split())
_ANY_NONZERO_IS_TRUE = {"broadcast", "is_test", "transA", "transB", "linear_before_reset"}

# Integers that are a TensorProto.DataType. The operator's type constraints say which ones it takes.
TYPE_ATTRIBUTES = frozenset(
    ("to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type", "softmax_precision", "precision")
)


def allowed_values(op: str, domain: str, version: int, name: str, kind: str) -> tuple[Any, ...] | None:
    """The choices for an attribute of this version of the operator, or None where it is no enumeration."""
    if domain and not domain.startswith("ai.onnx"):
        return None
    if versions := ENUMERATIONS.get((op, name)):
        values = versions[max((since for since in versions if since <= version), default=min(versions))]
        return tuple(values.split()) if isinstance(values, str) else values
    if kind == "int" and name in FLAGS:
        return (0, 1)
    if kind == "int" and name in TYPE_ATTRIBUTES:
        return tuple(number for number in TensorProto.DataType.values() if number or name != "to")
    return None


def is_allowed(name: str, value: Any, choices: tuple[Any, ...]) -> bool:
    """Also true for the other spellings that converters write and runtimes accept."""
    if name == "activations":
        return value.lower() in map(str.lower, choices)
    return value in choices or name in _ANY_NONZERO_IS_TRUE or (name, value) == ("auto_pad", "")
