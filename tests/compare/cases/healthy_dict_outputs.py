"""The module returns a nested dict with unsorted keys, a None and equal shapes; the file a flat list."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = mlp(10, 16, 16, 16), mlp(16, 4), mlp(16, 4)

    def forward(self, features):
        x = self.stem(features)
        scores = self.first(x)
        return {"scores": scores, "loss": None, "extra": {"offsets": self.second(x), "label": scores.argmax(-1)}}


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(5, 10),)
    return Case(export(module, args, folder, dynamo=True), module, args, "match")
