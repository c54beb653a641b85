"""Floor division of int64 milliseconds goes through float32, which cannot hold them."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named

ALSO = {"operator"}  # an integer division was called for
REPAIRABLE = True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.minute, self.head = mlp(6, 12), nn.Embedding(60, 12), mlp(12, 12, 2)

    def forward(self, readings, milliseconds):
        x = self.stem(readings)
        minute = torch.div(milliseconds + 3_600_000, 60_000, rounding_mode="floor") % 60
        return self.head(x + self.minute(minute))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(16, 6), 1_700_000_000_000 + torch.randint(10**9, (16,)))
    path = export(module, args, folder, dynamo=True)
    return Case(path, module, args, "mismatch", named(path, "Cast", "Div", "Floor"), "precision")
