"""The float16 converter cuts a mask value of -3e38 down to -65504. The masked weights are zero either way."""

from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.project, self.norm, self.head = mlp(6, 16), nn.Linear(16, 48), nn.LayerNorm(16), mlp(16, 16, 4)

    def forward(self, tokens, present):
        x = self.stem(tokens)
        q, k, v = self.project(x).split(16, -1)
        scores = q @ k.transpose(1, 2) / 4 + (1 - present[:, None]) * torch.finfo(torch.float32).min
        return self.head(self.norm(x + scores.softmax(-1) @ v))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(2, 8, 6), (torch.arange(8) < torch.tensor([[8], [3]])).float())
    path = export(module, args, folder, dynamo=False)
    half = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    half.topological_sort()
    onnx.save(half.model, path)
    return Case(path, module, args, "match")
