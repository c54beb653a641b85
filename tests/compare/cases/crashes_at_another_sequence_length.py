"""The input is declared dynamic, but attention's head split keeps the length seen at export."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = mlp(10, 16), mlp(16, 4)
        self.attention = nn.MultiheadAttention(16, 4, batch_first=True)

    def forward(self, tokens):
        x = self.stem(tokens)
        return self.head(x + self.attention(x, x, x, need_weights=False)[0])


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, short = Net().eval(), (torch.randn(2, 6, 10),)
    path = export(module, short, folder, dynamo=False, input_names=["tokens"], dynamic_axes={"tokens": {1: "time"}})
    culprits = frozenset({"/attention/Reshape_4", "/attention/Reshape_5"})  # keys and values
    return Case(path, module, (torch.randn(2, 9, 10),), "error", culprits, "fixed_shape")
