"""One layer puts the new values before the cached ones, so they no longer line up with the keys."""

from pathlib import Path

from tests.compare.cases._case import editing
from tests.shadow.cases._models import llama
from tests.shadow.cases._sequence import Sequence, export_decoder, greedy, producer, prompts

ALSO = {"operator"}  # a second cause that is right


def build(folder: Path, dynamo: bool = False) -> Sequence:
    model = llama()
    path = export_decoder(model, folder, dynamo=dynamo)
    with editing(path) as graph:
        concat = producer(graph, "present.1.value")
        concat.input.reverse()
    program = greedy(model, prompts(6))
    return Sequence({model: [path]}, program, "mismatch", 1, path, frozenset({concat.name}), "state", True)
