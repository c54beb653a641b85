"""The key and the value output of the last layer carry each other's names."""

from pathlib import Path

from tests.compare.cases._case import editing
from tests.shadow.cases._models import gpt2
from tests.shadow.cases._sequence import Sequence, export_decoder, greedy, producer, prompts, rewire

ALSO = {"output_order"}  # a second cause that is right


def build(folder: Path) -> Sequence:
    model, key, value = gpt2(), "present.1.key", "present.1.value"
    path = export_decoder(model, folder, dynamo=False)
    with editing(path) as graph:
        rewire(graph.node, {key: value, value: key})
    culprits = frozenset(producer(graph, name).name for name in (key, value))
    return Sequence({model: [path]}, greedy(model, prompts(6)), "mismatch", 0, path, culprits, "state", True)
