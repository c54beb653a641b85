"""Folding BatchNorm makes one depthwise filter huge. With one int8 scale for all filters, the others round to zero."""

from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from torch import nn

from tests.compare.cases._case import Case, convs, export, named

REPAIRABLE = True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = convs(3, 8, 8), convs(8, 8, 4)
        self.depthwise, self.norm = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False), nn.BatchNorm2d(8, eps=1e-9)
        self.stem[2].weight.data[3] = 0  # a dead channel, whose variance is nearly zero
        self.stem[2].bias.data[3] = 0
        self.norm.running_var[3] = 0.002**2

    def forward(self, image):
        return self.head(self.norm(self.depthwise(self.stem(image))).relu())


class Samples(CalibrationDataReader):
    def __init__(self, images):
        self.feeds = iter({"image": image.numpy()} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, images = Net().eval(), torch.randn(9, 2, 3, 10, 10)
    path = export(module, (images[0],), folder, dynamo=False, input_names=["image"])
    quantize_static(path, path, Samples(images), per_channel=False)
    nodes = onnx.load(path).graph.node
    conv = next(n for n in nodes if n.name == "/depthwise/Conv")
    culprits = named(path, "Conv", under="/depthwise/") | {n.name for n in nodes if conv.input[1] in n.output}
    return Case(path, module, (images[0],), "mismatch", culprits, "quantization")
