"""Overlapping chunks are cut with as_strided. The batch stride is frozen at the traced length, so at
another length the second document reads tokens of the first.
"""

from pathlib import Path

import onnx
import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Chunks(nn.Module):
    def forward(self, x):
        batch, length, width = x.shape
        return x.as_strided((batch, length // 2 - 1, 4, width), (x.stride(0), 2 * x.stride(1), x.stride(1), 1))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.chunks, self.head = mlp(6, 8), Chunks(), mlp(8, 8, 3)

    def forward(self, tokens):
        x = self.chunks(self.stem(tokens))
        return self.head((x @ x.transpose(2, 3)).softmax(-1) @ x)


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, axes = Net().eval(), {"tokens": {1: "length"}}
    path = export(module, (torch.randn(2, 8, 6),), folder, dynamo=False, input_names=["tokens"], dynamic_axes=axes)
    nodes = [n for n in onnx.load(path).graph.node if n.name.startswith("/chunks/")]
    strides = [n.name for n in nodes if n.op_type == "Mul"]  # where positions meet the frozen strides
    return Case(
        path, module, (torch.randn(2, 14, 6),), "mismatch", frozenset([*strides, nodes[-1].name]), "traced_constant"
    )
