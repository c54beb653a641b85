"""The first batch's networks. A step that a case rewrites is a method of its own."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.faults.tools import SpelledNorm, merge_heads, split_heads
from tests.compare.cases._case import convs, mlp


class InvertedResidual(nn.Module):
    def __init__(self):
        super().__init__()
        self.expand = nn.Sequential(nn.Conv2d(8, 16, 1, bias=False), nn.BatchNorm2d(16))
        self.depthwise, self.project = nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 8, 1)
        self.squeeze = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 4, 1), nn.ReLU(), nn.Conv2d(4, 16, 1))

    def activate(self, x):
        return F.hardswish(x)

    def gate(self, x):
        return F.hardsigmoid(x)

    def join(self, x, branch):
        return x + branch

    def forward(self, x):
        y = self.activate(self.depthwise(self.activate(self.expand(x))))
        return self.join(x, self.project(y * self.gate(self.squeeze(y))))


class MobileNet(nn.Module):
    def __init__(self, blocks=3):
        super().__init__()
        self.stem, self.down = convs(3, 8), nn.Conv2d(8, 8, 3, stride=2, padding=1, padding_mode="reflect")
        self.blocks, self.classes = nn.Sequential(*(InvertedResidual() for _ in range(blocks))), nn.Conv2d(8, 5, 1)

    def forward(self, image):
        return self.classes(self.blocks(self.down(self.stem(image))))


class DecoderLayer(nn.Module):
    """Rotary attention with four query heads and two key heads, then a gated feed-forward block."""

    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = (SpelledNorm(32, -1, centre=False) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(32, width, bias=False) for width in (32, 16, 16, 32))
        self.up, self.down = nn.Linear(32, 96, bias=False), nn.Linear(48, 32, bias=False)

    def turn(self, x):
        return torch.cat([-x[..., 4:], x[..., :4]], -1)

    def share(self, x):
        return x.repeat_interleave(2, 1)

    def weigh(self, scores, hidden):
        return scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1)

    def gate(self, x):
        gate, value = x.chunk(2, -1)
        return F.silu(gate) * value

    def forward(self, x, cos, sin, hidden):
        y = self.norm1(x)
        q, k, v = (split_heads(project(y), 8) for project in (self.q, self.k, self.v))
        q, k = (t * cos + self.turn(t) * sin for t in (q, k))
        weights = self.weigh(q @ self.share(k).transpose(2, 3) * 8**-0.5, hidden)
        x = x + self.out(merge_heads(weights @ self.share(v)))
        return x + self.down(self.gate(self.up(self.norm2(x))))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.layers = nn.Embedding(50, 32), nn.ModuleList(DecoderLayer() for _ in range(2))
        self.norm, self.logits = SpelledNorm(32, -1, centre=False), nn.Linear(32, 50, bias=False)
        angles = torch.outer(torch.arange(10.0), 100.0 ** -(torch.arange(4) / 4)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.register_buffer("future", torch.ones(10, 10, dtype=torch.bool).triu(1))

    def forward(self, tokens):
        x, hidden = self.embed(tokens), self.future | (tokens == 0)[:, None, None]
        for layer in self.layers:
            x = layer(x, self.cos, self.sin, hidden)
        return self.logits(self.norm(x))


class KeywordSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.real, self.imaginary = (nn.Conv1d(1, 12, 32, stride=16, bias=False) for _ in range(2))
        self.register_buffer("filters", torch.rand(12, 8) ** 4)
        self.rnn, self.head = nn.GRU(8, 16, batch_first=True), mlp(16, 16, 4)

    def limit(self, wave):
        peak = wave.abs().max()
        return wave / peak if peak > 1 else wave

    def compress(self, mel):
        return (mel + 1e-6).log()

    def standardise(self, x):
        return (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-5)

    def forward(self, wave):
        wave = wave.unsqueeze(1)
        power = self.real(wave).square() + self.imaginary(wave).square()
        features = self.compress(power.transpose(1, 2) @ self.filters)
        return self.head(self.rnn(self.standardise(features) + 0.2 * features)[0])


class Detector(nn.Module):
    """One scale of a YOLO: pyramid pooling, then boxes in pixels and four class scores for each cell."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(convs(3, 8), nn.Conv2d(8, 8, 3, stride=2, padding=1), nn.BatchNorm2d(8), nn.SiLU())
        self.fuse, self.box, self.classes = convs(24, 8), nn.Conv2d(8, 4, 1), nn.Conv2d(8, 4, 1)

    def pool(self, x):
        return F.max_pool2d(x, 3, stride=1, padding=1)

    def results(self, boxes, scores):
        return boxes, scores

    def forward(self, image):
        x = self.stem(image)
        pooled = self.pool(x)
        x = self.fuse(torch.cat([x, pooled, self.pool(pooled)], 1))
        boxes, scores = (self.box(x).sigmoid() * 2).square() * 16, self.classes(x).sigmoid()
        return self.results(boxes.flatten(2).transpose(1, 2), scores.flatten(2).transpose(1, 2))


class Forecaster(nn.Module):
    """A recurrent cell in a Python loop."""

    def __init__(self):
        super().__init__()
        self.stem, self.feed, self.recur, self.head = mlp(5, 12), nn.Linear(12, 12), nn.Linear(12, 12), mlp(12, 12, 3)

    def scan(self, x):
        state = torch.zeros_like(x[:, 0])
        for step in range(x.shape[1]):
            state = (self.feed(x[:, step]) + self.recur(state)).tanh()
        return state

    def forward(self, series):
        return self.head(self.scan(self.stem(series)))
