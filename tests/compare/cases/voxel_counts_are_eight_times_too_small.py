"""A 3D pool that sums (divisor_override=1) is exported as a plain average."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, named

REPAIRABLE = True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv3d(1, 4, 3, padding=1), nn.ELU(), nn.Conv3d(4, 4, 3, padding=1), nn.Sigmoid())
        self.count = nn.AvgPool3d(2, divisor_override=1)
        self.head = nn.Sequential(
            nn.Conv3d(4, 6, 3, padding=1), nn.ELU(), nn.Conv3d(6, 6, 1), nn.ELU(), nn.Conv3d(6, 2, 1)
        )

    def forward(self, scan):
        return self.head(self.count(self.stem(scan)))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(2, 1, 6, 8, 8),)
    path = export(module, args, folder, dynamo=True)
    return Case(path, module, args, "mismatch", named(path, "AveragePool"), "operator")
