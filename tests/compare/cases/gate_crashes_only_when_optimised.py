"""A one-channel signal is normalised, then widened by a gain. onnxruntime's optimiser fuses the gain into an
RMS norm, which cannot widen, and the run fails. The file is right.
"""

from pathlib import Path

import onnx
import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(8))

    def forward(self, x):
        return x / (x.pow(2).mean(-1, keepdim=True) + 0.5).sqrt() * self.gain


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.gate, self.head = mlp(6, 12, 1), Gate(), mlp(8, 8, 3)

    def forward(self, frames):
        return self.head(self.gate(self.stem(frames)))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(2, 5, 6),)
    path = export(module, args, folder, dynamo=False)
    fused = frozenset(
        n.name for n in onnx.load(path).graph.node if n.name.startswith("/gate/") and n.op_type != "Constant"
    )
    return Case(path, module, args, "error", fused, "runtime")
