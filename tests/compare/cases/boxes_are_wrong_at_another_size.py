"""The image width went through a Python float, so boxes are scaled by the width seen at export."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, convs, export


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.boxes, self.refine = convs(3, 8, 8), nn.Linear(8, 4), nn.Linear(4, 4)

    def forward(self, image):
        relative = self.boxes(self.stem(image).mean((2, 3))).sigmoid()
        pixels = relative * float(image.shape[3])
        return (pixels + 0.1 * self.refine(pixels)).relu()


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, small = Net().eval(), (torch.randn(2, 3, 16, 16),)
    axes = {"image": {2: "height", 3: "width"}}
    path = export(module, small, folder, dynamo=False, input_names=["image"], dynamic_axes=axes)
    return Case(path, module, (torch.randn(2, 3, 20, 28),), "mismatch", frozenset({"/Mul"}), "traced_constant")
