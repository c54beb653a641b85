"""Layer outputs, and the input itself, are overwritten in place after they were produced."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, convs, export


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.body, self.head = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, padding=1), convs(8, 8, 2)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, image):
        x = self.relu(self.stem(image.sub_(0.5)))
        y = self.body(x)
        y += x
        y[:, :2] *= 2
        return self.head(self.relu(y))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, image = Net().eval(), torch.rand(1, 3, 8, 8)
    return Case(export(module, (image.clone(),), folder, dynamo=False), module, (image,), "match")
