"""The second batch's networks. A step that a case rewrites is a method of its own."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.faults.tools import merge_heads, split_heads
from tests.compare.cases._case import convs, mlp


class Stage(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(channels, 8, 3, padding=1), nn.GroupNorm(2, 8)

    def forward(self, x):
        return F.silu(self.norm(self.conv(x)))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.ModuleList(Stage(c) for c in (3, 8)), nn.ModuleList(Stage(16) for _ in range(2))
        self.middle, self.classes = Stage(8), nn.Conv2d(8, 3, 1)

    def enlarge(self, x):
        return F.interpolate(x, scale_factor=2.0, mode="bilinear")

    def join(self, x, skip):
        return torch.cat([x, skip], 1)

    def forward(self, image):
        x, skips = image, []
        for stage in self.down:
            skips.append(stage(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for stage in self.up:
            x = stage(self.join(self.enlarge(x), skips.pop()))
        return self.classes(x)


class EncoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(24, 24) for _ in range(4))
        self.up, self.down = nn.Linear(24, 48), nn.Linear(48, 24)
        self.norm1, self.norm2 = nn.LayerNorm(24), nn.LayerNorm(24)

    def scale(self, scores):
        return scores / 8**0.5

    def activate(self, x):
        return F.gelu(x)

    def forward(self, x, bias):
        q, k, v = (split_heads(project(x), 8) for project in (self.q, self.k, self.v))
        weights = (self.scale(q @ k.transpose(2, 3)) + bias).softmax(-1)
        x = self.norm1(x + self.out(merge_heads(weights @ v)))
        return self.norm2(x + self.down(self.activate(self.up(x))))


class SentenceEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(60, 24), nn.Embedding(16, 24), nn.LayerNorm(24)
        self.layers, self.head = nn.ModuleList(EncoderLayer() for _ in range(2)), mlp(24, 12)

    def positions(self, mask):
        return self.places(mask.cumsum(1) * mask + 1)

    def pool(self, x, mask):
        weights = mask.unsqueeze(-1).float()
        return (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)

    def forward(self, tokens, mask):
        x, bias = self.norm(self.words(tokens) + self.positions(mask)), (1.0 - mask[:, None, None].float()) * -10000
        for layer in self.layers:
            x = layer(x, bias)
        return self.head(self.pool(x, mask))


class SpeakerNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(10, 12, 3, bias=False), nn.ReLU(), nn.Conv1d(12, 12, 1, bias=False))
        self.rnn, self.head = nn.LSTM(12, 8, batch_first=True, bidirectional=True), mlp(16, 16, 6)

    def unit(self, x):
        return F.normalize(x, dim=1)

    def summary(self, states):
        return torch.cat([states[:, -1, :8], states[:, 0, 8:]], 1)

    def forward(self, spectrum):
        return self.head(self.summary(self.rnn(3 * self.unit(self.front(spectrum)).transpose(1, 2))[0]))


class AnchorHead(nn.Module):
    """A RetinaNet-style head that turns offsets from anchors into corners."""

    def __init__(self):
        super().__init__()
        self.backbone, self.tower, self.offsets = convs(3, 8, 8), convs(8, 8, 8), nn.Conv2d(8, 4, 3, padding=1)
        self.register_buffer("centres", torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0)) * 8)

    def cap(self, log_sizes):
        return log_sizes.clamp(max=2.0)

    def forward(self, image):
        offsets = self.offsets(self.tower(self.backbone(image))).flatten(2).transpose(1, 2)
        centres, half = self.centres + 4 * offsets[..., :2], 8 * self.cap(4 * offsets[..., 2:]).exp()
        return torch.cat([centres - half, centres + half], -1)


class ChangeDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.old, self.new, self.head = convs(3, 8, 8), convs(3, 8, 8), convs(8, 8, 2)

    def frames(self, before, after):
        return before, after

    def forward(self, before, after):
        before, after = self.frames(before, after)
        return self.head(self.new(after) - self.old(before))


class DropPathNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.branch, self.head = convs(3, 8), convs(8, 8, 8), convs(8, 8, 4)

    def drop(self, x):
        return x * (torch.rand(x.shape[0], 1, 1, 1) + 0.8).floor() / 0.8 if self.training else x

    def forward(self, image):
        x = self.stem(image)
        return self.head(x + self.drop(self.branch(x)))
