"""An in-place write through a view is missing from the file, so its reader sees the old values."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.mix, self.head = mlp(10, 16, 16), nn.Linear(16, 12), mlp(12, 16, 16, 4)
        self.register_buffer("muted", torch.tensor([False, True, False]))

    def forward(self, features):
        x = self.mix(self.stem(features))
        x.view(-1, 4, 3).masked_fill_(self.muted, 0.0)
        return self.head(x)


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(5, 10),)
    path = export(module, args, folder, dynamo=False)
    # The missing write lies between these two nodes, so either is a fair answer.
    culprits = named(path, "Gemm", under="/mix/") | named(path, "Gemm", under="/head/head.0/")
    return Case(path, module, args, "mismatch", culprits, "operator")
