"""One fused attention node has a window of 8 tokens, where the model has none."""

from pathlib import Path

from tests.compare.cases._case import spoil
from tests.shadow.cases._models import llama
from tests.shadow.cases._sequence import Sequence, export_genai, greedy, prompts


def build(folder: Path) -> Sequence:
    model = llama()
    path = export_genai(model, folder)
    culprits = spoil(path, "GroupQueryAttention", 1, local_window_size=8)
    return Sequence({model: [path]}, greedy(model, prompts(5), 10), "mismatch", 4, path, culprits, "attribute", True)
