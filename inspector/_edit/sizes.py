"""Changing input sizes, and making the batch dynamic."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from inspector._core.errors import Cancelled, InspectorError
from inspector._core.progress import report
from inspector._edit.batch import free_batch
from inspector._edit.declarations import with_inferred_outputs
from inspector._edit.patch import Patch
from inspector._graph.binding import bind, input_symbols
from inspector._graph.document import Document
from inspector._graph.types import Shape, TensorType, is_float
from inspector._model.model import Model
from inspector._runtime.execute import execute
from inspector._runtime.inputs import prepare_inputs

_SYMBOL = "the_batch_"  # for the time of the rewrite, so that no other axis can be taken for it


def set_input_shapes(patch: Patch, *, shapes: Any = None, dims: Any = None) -> None:
    if shapes is None and dims is None:
        raise InspectorError("Give shapes={'input': (8, 3, 224, 224)}, or dims={'batch': 8}.")
    old, wanted = _input_shapes(patch.document), _input_shapes(bind(patch.document, shapes, dims))
    rebatched = {
        name: shape for name, shape in old.items() if isinstance(shape[0], int) and shape[0] != wanted[name][0]
    }
    if len({(shape[0], wanted[name][0]) for name, shape in rebatched.items()}) == 1:
        _free(patch, rebatched, check_always=False)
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
        _free(patch, batched, check_always=True)
    patch.adopt(bind(patch.document, {key: (name, *shape[1:]) for key, shape in batched.items()}), sweep=False)
    patch.adopt(with_inferred_outputs(patch.model), sweep=False)


def _input_shapes(document: Document) -> dict[str, Shape]:
    return {value.name: shape for value in document.graph.fed if (shape := TensorType.of(value.type).shape)}


def _free(patch: Patch, inputs: Mapping[str, Shape], *, check_always: bool) -> None:
    frozen = patch.model
    patch.adopt(bind(patch.document, {name: (_SYMBOL, *shape[1:]) for name, shape in inputs.items()}), sweep=False)
    size = next(iter(inputs.values()))[0]
    assert isinstance(size, int)
    has_guessed = free_batch(patch, frozen, _SYMBOL, size)
    if (has_guessed or check_always) and not patch.is_trial:
        _check_on_two_batches(frozen, patch.model, inputs, size, compare=has_guessed)


def _check_on_two_batches(frozen: Model, free: Model, inputs: Mapping[str, Shape], size: int, *, compare: bool) -> None:
    """Shapes alone cannot always tell which axis of a Reshape holds the batch, least of all at batch 1."""
    report("Checking the model on a larger batch")
    try:
        one, two = (prepare_inputs(frozen, None, seed=seed).feeds for seed in (0, 1))
    except Cancelled:
        raise
    except InspectorError:
        return
    two = {name: two[name] if name in inputs else value for name, value in one.items()}
    alone = [execute(frozen._document, feeds, keep=frozen.outputs) for feeds in (one, two)]
    if any(execution.failure for execution in alone):
        return  # there is nothing to compare with
    both = {name: np.concatenate([value, two[name]]) if name in inputs else value for name, value in one.items()}
    together = execute(free._document, both, keep=free.outputs)
    advice = "Export the model with a dynamic batch axis, or edit that place first."
    if together.failure:
        raise InspectorError(
            f"The batch size {size} is frozen into the graph. At {2 * size}, {together.failure.message} {advice}"
        )
    for name in frozen.outputs if compare else ():
        first, second, found = alone[0].values[name], alone[1].values[name], together.values[name]
        if isinstance(found, np.ndarray) and not _is_stacked(found, first, second):
            raise InspectorError(
                f"The batch size {size} is frozen into the graph: with the constants that hold it changed, output "
                f"{name!r} of a batch of {2 * size} is not that of its two halves. {advice}"
            )


def _is_stacked(found: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    if found.ndim != first.ndim:
        return False
    grown = [axis for axis in range(found.ndim) if found.shape[axis] != first.shape[axis]]
    if len(grown) != 1 or first.shape != second.shape or found.size != 2 * first.size:
        return True  # a loss over the batch, or a list of detections: not a result for each sample
    expected = np.concatenate([first, second], grown[0])
    if not is_float(found.dtype):
        return bool(np.mean(found == expected) > 0.99)  # rounding may tip an ArgMax
    noise = 1e-2 if found.itemsize < 4 else 1e-3
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(found, expected, rtol=0, atol=noise * scale, equal_nan=True))
