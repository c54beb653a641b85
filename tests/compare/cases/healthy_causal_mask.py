"""Attention scores hold -inf on purpose; every row keeps a finite entry, so the softmax is fine."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.qkv, self.head = mlp(10, 16), nn.Linear(16, 48), mlp(16, 4)
        self.register_buffer("future", torch.ones(6, 6, dtype=torch.bool).triu(1))

    def forward(self, tokens):
        q, k, v = self.qkv(self.stem(tokens)).chunk(3, dim=-1)
        scores = (q @ k.transpose(1, 2) / 4).masked_fill(self.future, -torch.inf)
        return self.head(scores.softmax(-1) @ v)


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(2, 6, 10),)
    return Case(export(module, args, folder, dynamo=True), module, args, "match")
