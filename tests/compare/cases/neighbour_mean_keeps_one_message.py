"""scatter_reduce with "mean" has no ONNX form. The exporter writes a scatter in which the last message wins."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named

REPAIRABLE = True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.message, self.head = mlp(7, 12), mlp(12, 12), mlp(24, 12, 3)

    def forward(self, atoms, bonds):
        x = self.stem(atoms)
        sent = self.message(x[bonds[0]])
        targets = bonds[1].unsqueeze(1).expand_as(sent)
        around = torch.zeros_like(x).scatter_reduce(0, targets, sent, "mean", include_self=False)
        return self.head(torch.cat([x, around], 1))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    bonds = torch.tensor([[1, 2, 3, 0, 4, 5, 6, 2, 0], [0, 0, 0, 1, 1, 4, 4, 5, 6]])
    module, args = Net().eval(), (torch.randn(7, 7), bonds)
    path = export(module, args, folder, dynamo=True)
    return Case(path, module, args, "mismatch", named(path, "ScatterElements"), "operator")
