"""The head keeps its grid of cell corners between calls. A warm-up call filled it, so the file holds a constant."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, convs, export, named

ALSO = {"traced_constant"}  # the constant is what fixes the shape


class Decode(nn.Module):
    grid = torch.zeros(0, 0, 2)

    def forward(self, raw):
        rows, columns = raw.shape[1:3]
        if self.grid.shape[:2] != (rows, columns):
            self.grid = torch.stack(
                torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), -1
            ).float()
        centres = (raw[..., :2] + self.grid) * 2
        return torch.cat([centres, raw[..., 2:4].square() * 12, raw[..., 4:]], -1).flatten(1, 2)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.predict, self.decode = convs(3, 8, 8), nn.Conv2d(8, 7, 2, stride=2), Decode()

    def forward(self, image):
        return self.decode(self.predict(self.stem(image)).permute(0, 2, 3, 1).sigmoid())


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, square, axes = Net().eval(), torch.randn(1, 3, 12, 12), {"image": {2: "height", 3: "width"}}
    module(square)
    path = export(module, (square,), folder, dynamo=False, input_names=["image"], dynamic_axes=axes)
    return Case(
        path, module, (torch.randn(1, 3, 12, 20),), "error", named(path, "Add", under="/decode/"), "fixed_shape"
    )
