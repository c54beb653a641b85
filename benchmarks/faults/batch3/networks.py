"""The third batch's networks. A step that a case rewrites is a method of its own."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.faults.tools import merge_heads, split_heads
from tests.compare.cases._case import convs, mlp


class ConformerBlock(nn.Module):
    """A streaming block: half a feed-forward step, local attention with capped scores, and a causal convolution."""

    def __init__(self):
        super().__init__()
        self.feed = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 16))
        self.qkv, self.out, self.norm = nn.Linear(16, 48), nn.Linear(16, 16), nn.LayerNorm(16)
        self.widen, self.depthwise = nn.Conv1d(16, 32, 1), nn.Conv1d(16, 16, 5, groups=16)
        self.batch_norm = nn.BatchNorm1d(16)

    def halve(self, x):
        return 0.5 * x

    def cap(self, scores):
        return 10 * (scores / 10).tanh()

    def localise(self, scores, distance):
        return scores.masked_fill((distance < 0) | (distance > 4), -1e4)

    def convolve(self, x):
        return self.depthwise(F.pad(x, (4, 0)))

    def forward(self, x, distance):
        x = x + self.halve(self.feed(x))
        q, k, v = (split_heads(part, 8) for part in self.qkv(x).chunk(3, -1))
        scores = self.localise(self.cap(q @ k.transpose(2, 3) * 8**-0.5), distance)
        x = x + self.out(merge_heads(scores.softmax(-1) @ v))
        y = self.batch_norm(self.convolve(F.glu(self.widen(x.transpose(1, 2)), 1)))
        return self.norm(x + F.silu(y).transpose(1, 2))


class Conformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.letters = nn.Linear(10, 16), nn.Linear(16, 12)
        self.blocks = nn.ModuleList(ConformerBlock() for _ in range(2))

    def forward(self, frames, times):
        x, distance = self.stem(frames), times[:, None] - times
        for block in self.blocks:
            x = block(x, distance)
        return self.letters(x).log_softmax(-1)


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.PReLU(8), nn.Conv2d(8, 16, 3, padding=1))
        self.refine = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.PReLU(8), nn.Conv2d(8, 3, 3, padding=1))

    def shuffle(self, x):
        return F.pixel_shuffle(x, 2)

    def base(self, image):
        return F.interpolate(image, scale_factor=2.0, mode="bicubic")

    def finish(self, image):
        return image

    def forward(self, image):
        return self.finish((self.refine(self.shuffle(self.stem(image))) + self.base(image)).tanh())


class LowRankLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.a, self.b = nn.Linear(16, 16), nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False)

    def forward(self, x):
        return self.base(x) + 0.25 * self.b(self.a(x))


class Experts(nn.Module):
    """An adapted projection, then a mixture of the best two of four experts."""

    def __init__(self):
        super().__init__()
        self.stem, self.adapted, self.router, self.head = mlp(8, 16), LowRankLinear(), nn.Linear(16, 4), mlp(16, 16, 5)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.Mish()) for _ in range(4))

    def route(self, logits):
        best, chosen = logits.topk(2)
        return best.softmax(-1), chosen

    def forward(self, tokens):
        x = self.adapted(self.stem(tokens))
        weights, chosen = self.route(self.router(x))
        shares = torch.zeros_like(x[..., :4]).scatter(-1, chosen, weights)
        return self.head(x + (torch.stack([expert(x) for expert in self.experts], -1) * shares.unsqueeze(-2)).sum(-1))


class SoundTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.emphasis, self.body, self.head = nn.Conv1d(1, 1, 2), convs(1, 6, 6), mlp(72, 16, 5)
        angles = torch.outer(torch.arange(32.0), torch.arange(1.0, 11)) * torch.pi / 16
        self.register_buffer("fourier", torch.cat([angles.cos(), angles.sin()], 1))
        self.register_buffer("window", torch.hann_window(32))

    def taper(self, frames):
        return frames * self.window

    def pool(self, x):
        return F.adaptive_avg_pool2d(x, (4, 3))

    def forward(self, wave):
        frames = self.emphasis(wave).reshape(wave.shape[0], 1, -1, 32)
        real, imaginary = (self.taper(frames) @ self.fourier).chunk(2, -1)
        return self.head(self.pool(self.body((real.square() + imaginary.square() + 1e-3).log())).flatten(1))


class PointNet(nn.Module):
    """Mixes the features of points by their distances."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = mlp(3, 12, 12), mlp(12, 12, 4)

    def distances(self, x):
        return (x.unsqueeze(2) - x.unsqueeze(1)).square().sum(-1).sqrt()

    def forward(self, points):
        x = self.stem(points)
        return self.head((-self.distances(x)).softmax(-1) @ x)
