"""Logits in the tens of thousands carry absolute rounding noise, which is large next to those near zero."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    logits = nn.Linear(512, 200)
    nn.init.normal_(logits.weight, std=1000.0)
    module, args = nn.Sequential(mlp(10, 64, 64, 512), logits).eval(), (torch.randn(2, 8, 10),)
    return Case(export(module, args, folder, dynamo=True), module, args, "match")
