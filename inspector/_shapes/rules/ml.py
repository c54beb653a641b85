"""The operators of ai.onnx.ml, which scikit-learn and tree libraries export to."""

from onnx import TensorProto

from inspector._shapes.call import Call, Output, infers
from inspector._shapes.sizes import Size, product
from inspector._shapes.values import holding, tensor

ML = "ai.onnx.ml"


def _rows(call: Call) -> Size | None:
    shape = call.known(0)
    return None if shape is None else shape[0] if len(shape) > 1 else 1


@infers("Binarizer Imputer Normalizer Scaler", ML)
def same_shape(call: Call) -> Output:
    return call[0].shape


@infers("CategoryMapper LabelEncoder", ML)
def relabel(call: Call) -> Output:
    attributes = call.node.attributes
    kinds = {"strings": TensorProto.STRING, "int64s": TensorProto.INT64, "floats": TensorProto.FLOAT}
    swapped: dict[int, int] = {TensorProto.STRING: TensorProto.INT64, TensorProto.INT64: TensorProto.STRING}
    elem = next((elem for kind, elem in kinds.items() if f"values_{kind}" in attributes), swapped.get(call[0].elem, 0))
    return tensor(attributes["values_tensor"].data_type if "values_tensor" in attributes else elem, call[0].shape)


@infers("ArrayFeatureExtractor", ML)
def extract_features(call: Call) -> Output:
    return (*(call.shape(0, least=1)[:-1] or (1,)), product(call.shape(1)))


@infers("OneHotEncoder", ML)
def one_hot(call: Call) -> Output:
    return (*call.shape(0), len(call.attribute("cats_int64s") or call.attribute("cats_strings")))


@infers("FeatureVectorizer", ML)
def vectorize_features(call: Call) -> Output:
    return (_rows(call), sum(call.attribute("inputdimensions")))


@infers("DictVectorizer", ML)
def vectorize_map(call: Call) -> Output:
    return tensor(call[0].elem, (1, len(call.attribute("string_vocabulary") or call.attribute("int64_vocabulary"))))


@infers("CastMap", ML)
def cast_map(call: Call) -> Output:
    elem = TensorProto.DataType.Value(call.attribute("cast_to", "TO_FLOAT").removeprefix("TO_"))
    return tensor(elem, (1, call.attribute("max_map", 1) if call.attribute("map_form") == "SPARSE" else None))


@infers("LinearClassifier SVMClassifier TreeEnsembleClassifier", ML)
def classify(call: Call) -> list[Output]:
    names = call.attribute("classlabels_strings")
    classes: int | None = len(names or call.attribute("classlabels_ints") or call.attribute("classlabels_int64s"))
    if call.node.op == "SVMClassifier" and classes != 2 and not call.attribute("prob_a"):
        classes = None  # a score for each class or for each pair of them, by the kernel
    label = tensor(TensorProto.STRING if names else TensorProto.INT64, (_rows(call),))
    return [label, (_rows(call), None if classes == 1 else classes)]


@infers("LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor", ML)
def regress(call: Call) -> Output:
    targets = call.attribute("n_targets") if call.node.op.startswith("Tree") else call.attribute("targets", 1)
    return (_rows(call), targets)


@infers("ZipMap", ML)
def zip_map(call: Call) -> Output:
    return holding("sequence", holding("map", tensor(TensorProto.FLOAT, ())))


@infers("TfIdfVectorizer")
def count_ngrams(call: Call) -> Output:
    return (*call.shape(0, 1, 2)[:-1], max(call.attribute("ngram_indexes")) + 1)
