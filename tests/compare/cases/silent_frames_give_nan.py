"""atan2(0, 0) is 0 in PyTorch, but its exported form starts by dividing 0 by 0."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.real, self.imaginary = nn.Linear(16, 9, bias=False), nn.Linear(16, 9, bias=False)
        self.head = mlp(9, 16, 4)

    def forward(self, frames):
        x = frames.tanh()
        return self.head(torch.atan2(self.imaginary(x), self.real(x)))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, frames = Net().eval(), torch.randn(8, 16)
    frames[5] = 0
    path = export(module, (frames,), folder, dynamo=False)
    return Case(path, module, (frames,), "nonfinite", named(path, "Div"), "domain")
