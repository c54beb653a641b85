"""PyTorch runs attention as one fused kernel; the file spells it out in many nodes."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(16, 4, 32, batch_first=True, activation="gelu") for _ in range(2)]
    module, args = nn.Sequential(mlp(10, 16), *layers, nn.Linear(16, 4)).eval(), (torch.randn(2, 6, 10),)
    return Case(export(module, args, folder, dynamo=True), module, args, "match")
