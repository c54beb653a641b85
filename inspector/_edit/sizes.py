"""Changing input sizes, and making the batch dynamic."""

from collections.abc import Mapping
from typing import Any

from inspector._core.errors import InspectorError
from inspector._edit.batch import free_batch
from inspector._edit.batch_check import check_on_two_batches
from inspector._edit.declarations import with_inferred_outputs
from inspector._edit.patch import Patch
from inspector._graph.binding import bind, input_symbols
from inspector._graph.document import Document
from inspector._graph.types import Shape, TensorType

_SYMBOL = "the_batch_"  # for the time of the rewrite, so that no other axis can be taken for it


def set_input_shapes(patch: Patch, *, shapes: Any = None, dims: Any = None) -> None:
    if shapes is None and dims is None:
        raise InspectorError("Give shapes={'input': (8, 3, 224, 224)}, or dims={'batch': 8}.")
    old, wanted = _input_shapes(patch.document), _input_shapes(bind(patch.document, shapes, dims))
    rebatched = {
        name: shape for name, shape in old.items() if isinstance(shape[0], int) and shape[0] != wanted[name][0]
    }
    if len({(shape[0], wanted[name][0]) for name, shape in rebatched.items()}) == 1:
        _free(patch, rebatched)
        patch.adopt(bind(patch.document, wanted), sweep=False)
    else:
        patch.adopt(bind(patch.document, shapes, dims), sweep=False)
    patch.adopt(with_inferred_outputs(patch.model), sweep=False)


def make_batch_dynamic(patch: Patch, *, name: str = "batch") -> None:
    if not name.isidentifier():
        raise InspectorError(f"The name of the batch axis must be a word, such as 'batch', not {name!r}.")
    shapes = _input_shapes(patch.document)
    if not shapes:
        raise InspectorError("The model has no input with an axis that could be a batch.")
    # Inputs of a lower rank that start with another size, such as a table of anchors, have no batch.
    size = max(shapes.values(), key=len)[0]
    batched = {key: shape for key, shape in shapes.items() if shape[0] == size}
    if name in input_symbols(patch.document) and any(name in shape[1:] for shape in shapes.values()):
        raise InspectorError(f"Another axis of the inputs is called {name!r}. Give the batch another name=.")
    if isinstance(size, int):
        _free(patch, batched)
    patch.adopt(bind(patch.document, {key: (name, *shape[1:]) for key, shape in batched.items()}), sweep=False)
    patch.adopt(with_inferred_outputs(patch.model), sweep=False)


def _input_shapes(document: Document) -> dict[str, Shape]:
    return {value.name: shape for value in document.graph.fed if (shape := TensorType.of(value.type).shape)}


def _free(patch: Patch, inputs: Mapping[str, Shape]) -> None:
    frozen = patch.model
    patch.adopt(bind(patch.document, {name: (_SYMBOL, *shape[1:]) for name, shape in inputs.items()}), sweep=False)
    size = next(iter(inputs.values()))[0]
    assert isinstance(size, int)
    is_rewritten = free_batch(patch, frozen, _SYMBOL, size)
    if not patch.is_trial:
        check_on_two_batches(frozen, patch.model, inputs, _SYMBOL, size, is_rewritten=is_rewritten)
