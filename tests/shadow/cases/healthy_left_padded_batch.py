"""Prompts of three lengths are padded on the left, so that each row has its own mask and positions."""

from pathlib import Path

from tests.shadow.cases._models import llama
from tests.shadow.cases._sequence import Sequence, export_decoder, greedy, prompts


def build(folder: Path) -> Sequence:
    model = llama()
    path = export_decoder(model, folder, dynamo=False)
    return Sequence({model: [path]}, greedy(model, prompts(3, 7, 5)), "match")
