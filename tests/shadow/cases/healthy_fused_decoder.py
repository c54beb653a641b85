"""Rotation, cache and attention are one right node per layer, and the file has no position_ids."""

from pathlib import Path

from tests.shadow.cases._models import llama
from tests.shadow.cases._sequence import Sequence, export_genai, greedy, prompts


def build(folder: Path) -> Sequence:
    model = llama()
    return Sequence({model: [export_genai(model, folder)]}, greedy(model, prompts(6), 12), "match")
