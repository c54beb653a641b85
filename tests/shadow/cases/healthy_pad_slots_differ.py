"""The cache differs from PyTorch's in the slots of left pads, which no later token reads."""

from pathlib import Path

from tests.shadow.cases._models import llama
from tests.shadow.cases._sequence import Sequence, export_decoder, greedy, prompts


def build(folder: Path, dynamo: bool = False) -> Sequence:
    model = llama()
    # The dynamo exporter gives a fully masked row even weights. Eager attention does the same, and exports faster.
    model.set_attn_implementation("sdpa" if dynamo else "eager")
    path = export_decoder(model, folder, dynamo=dynamo)
    model.set_attn_implementation("sdpa")
    return Sequence({model: [path]}, greedy(model, prompts(3, 7, 5)), "match")
