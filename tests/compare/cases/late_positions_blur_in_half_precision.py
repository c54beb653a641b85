"""The float16 converter also narrows the rotary angles. Past a few thousand, neighbouring positions share one value."""

from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named

REPAIRABLE = True


class Angles(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rates", 1000.0 ** -torch.linspace(0, 0.75, 4) * 0.9)

    def forward(self, positions):
        angles = positions.float().unsqueeze(-1) * self.rates
        return torch.cat([angles, angles], -1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.angles, self.project, self.head = mlp(6, 16), Angles(), nn.Linear(16, 24), mlp(8, 8, 4)

    def forward(self, tokens, positions):
        q, k, v = (3 * self.project(self.stem(tokens))).split(8, -1)
        angles = self.angles(positions)
        cos, sin = angles.cos(), angles.sin()
        q, k = (t * cos + torch.cat([-t[..., 4:], t[..., :4]], -1) * sin for t in (q, k))
        return self.head((q @ k.transpose(1, 2) * 0.35).softmax(-1) @ v)


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(1, 12, 6), torch.arange(9000, 9012)[None])
    path = export(module, args, folder, dynamo=False)
    half = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    half.topological_sort()
    onnx.save(half.model, path)
    return Case(path, module, args, "mismatch", named(path, "Cast", "Mul", under="/angles/"), "precision")
