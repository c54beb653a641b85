"""ResNets (He et al. 2016) and DenseNet-121 (Huang et al. 2017) with random weights, for 224x224 images.

Build one under `with torch.device("meta")` where its weights are not needed.
"""

from collections import OrderedDict

import torch
from torch import nn

BOTTLENECKS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3), 1001: (83, 83, 84, 83)}


def conv(channels_in, channels_out, size, stride=1):
    return nn.Conv2d(channels_in, channels_out, size, stride, padding=size // 2, bias=False)


def stem():
    return nn.Sequential(conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))


def classifier(channels, classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.conv1, self.bn1 = conv(channels, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Identity()
        if stride > 1 or channels != 4 * width:
            self.shortcut = nn.Sequential(conv(channels, 4 * width, 1, stride), nn.BatchNorm2d(4 * width))

    def forward(self, x):
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += self.shortcut(x)
        return self.relu(y)


def resnet(depth, classes=1000):
    """The ResNet of 50, 101, 152 or 1001 layers, with each stride on the 3x3 convolution."""
    parts, channels = OrderedDict(stem=stem()), 64
    for stage, count in enumerate(BOTTLENECKS[depth]):
        width = 64 << stage
        first = Bottleneck(channels, width, 2 if stage else 1)
        channels = 4 * width
        parts[f"layer{stage + 1}"] = nn.Sequential(first, *(Bottleneck(channels, width, 1) for _ in range(count - 1)))
    parts["head"] = classifier(channels, classes)
    return nn.Sequential(parts)


def preactivated(channels_in, channels_out, size):
    return nn.BatchNorm2d(channels_in), nn.ReLU(inplace=True), conv(channels_in, channels_out, size)


class DenseBlock(nn.Module):
    def __init__(self, channels, count, growth):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(*preactivated(channels + index * growth, 4 * growth, 1), *preactivated(4 * growth, growth, 3))
            for index in range(count)
        )

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


def densenet121(classes=1000):
    parts, channels, growth = OrderedDict(stem=stem()), 64, 32
    for stage, count in enumerate((6, 12, 24, 16), start=1):
        parts[f"block{stage}"] = DenseBlock(channels, count, growth)
        channels += count * growth
        if stage < 4:
            parts[f"transition{stage}"] = nn.Sequential(*preactivated(channels, channels // 2, 1), nn.AvgPool2d(2))
            channels //= 2
    parts["head"] = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True), *classifier(channels, classes))
    return nn.Sequential(parts)
