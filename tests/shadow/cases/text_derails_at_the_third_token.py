"""The with-past file counts positions from the past length seen at export, which is also the prompt's length."""

from functools import partial
from pathlib import Path

import onnx
import torch
from onnx.helper import make_node

from tests.compare.cases._case import splice
from tests.shadow.cases._models import gpt2
from tests.shadow.cases._sequence import Sequence, export_decoder, greedy, producer, prompts


def positions(feed):
    count, total = feed["input_ids"].shape[1], feed["attention_mask"].shape[1]
    return torch.arange(count)[None] + int(total - count)


def offset(graph):
    """The Add that shifts the positions, and its constant."""
    add = next(node for node in graph.node if node.name == "/Add")
    return add, producer(graph, add.input[1])


def mend(graph):
    _, frozen = offset(graph)
    splice(graph, frozen, make_node("Shape", ["past_key_values.0.key"], frozen.output, start=2, end=3))


def build(folder: Path) -> Sequence:
    model = gpt2()
    export = partial(export_decoder, model, folder, dynamo=False, positions=positions)
    first, path = export(name="decoder_model.onnx", past=0), export(name="decoder_with_past_model.onnx", past=5)
    culprits = frozenset(node.name for node in offset(onnx.load(path).graph))
    return Sequence({model: [first, path]}, greedy(model, prompts(5)), "mismatch", 2, path, culprits, "traced_constant")
