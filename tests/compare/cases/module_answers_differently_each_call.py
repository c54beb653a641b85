"""The module was left in training mode and drops activations at random. The file has no Dropout node,
so no node is to blame.
"""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module = nn.Sequential(mlp(12, 32, 32, 32), nn.Dropout(0.3), mlp(32, 16, 4))
    args = (torch.randn(8, 12),)
    return Case(export(module, args, folder, dynamo=False), module, args, "mismatch", cause="training_mode")
