"""One hidden unit is hundreds of times larger than the rest. The dynamic quantiser after it leaves them no levels."""

from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from tests.compare.cases._case import Case, export, mlp

REPAIRABLE = True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.up, self.down, self.head = mlp(10, 16, 16), nn.Linear(16, 32), nn.Linear(32, 16), mlp(16, 16, 3)
        self.up.bias.data[7] = 900
        self.down.weight.data *= 4
        self.down.weight.data[:, 7] = 0

    def forward(self, tokens):
        return self.head(self.down(self.up(self.stem(tokens)).relu()))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(2, 9, 10),)
    path = export(module, args, folder, dynamo=False)
    quantize_dynamic(path, path, weight_type=QuantType.QUInt8)
    nodes = onnx.load(path).graph.node
    culprits = frozenset(
        n.name for n in nodes if n.op_type == "DynamicQuantizeLinear" and n.input[0] == "/Relu_output_0"
    )
    return Case(path, module, args, "mismatch", culprits, "quantization")
