"""Small modules that are hard to checkpoint, each in its own way."""

import random

import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    """No Sequential, additions in the parent, in-place ReLU, and one ReLU module used everywhere."""

    def __init__(self, depth=8):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(depth))
        self.norms = nn.ModuleList(nn.BatchNorm2d(4, momentum=None) for _ in range(depth))
        self.relu, self.drop = nn.ReLU(inplace=True), nn.Dropout(0.3)

    def forward(self, x):
        for conv, norm in zip(self.convs, self.norms):
            y = self.drop(norm(conv(x)))
            y += x
            x = self.relu(y)
        return x.mean((2, 3))


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(4 * n), nn.ReLU(True), nn.Conv2d(4 * n, 4, 1)) for n in range(1, 9)
        )

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1).mean((2, 3))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(nn.Conv2d(4, 4, 1), nn.GELU(), nn.Tanh()) for _ in range(4))
        self.up = nn.ModuleList(nn.Sequential(nn.Conv2d(8, 4, 1), nn.GELU(), nn.Tanh()) for _ in range(4))

    def forward(self, x):
        skips = []
        for layer in self.down:
            skips.append(x := layer(x))
        for layer in self.up:
            x = layer(torch.cat([x, skips.pop()], 1))
        return {"map": x, "score": x.sum()}


class Cache:
    def __init__(self):
        self.keys = {}

    def update(self, layer, keys):
        self.keys[layer] = torch.cat([self.keys[layer], keys], 1) if layer in self.keys else keys
        return self.keys[layer]


class CachingBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(16), nn.MultiheadAttention(16, 2, dropout=0.2, batch_first=True)

    def forward(self, hidden, *, mask, cache):
        keys = cache.update(self, self.norm(hidden))
        mixed, weights = self.attention(hidden, keys, keys, attn_mask=mask)
        return hidden + F.dropout(F.gelu(mixed), 0.1, self.training), weights


class Decoder(nn.Module):
    """In the manner of transformers: keyword arguments, tuple outputs and a cache that each block changes."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(CachingBlock() for _ in range(6))

    def forward(self, x):
        x = x.flatten(1, 2)
        cache, mask = Cache(), torch.ones(x.shape[1], x.shape[1], device=x.device).triu(1).bool()
        for block in self.blocks:
            x = block(x, mask=mask, cache=cache)[0]
        return x


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]  # not the true one, so that bypassing it shows


class CustomBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)

    def forward(self, x):
        return Cube.apply(self.norm(self.conv(x)).tanh())


class CustomAtTheTop(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Residual(4), Residual(4)

    def forward(self, x):
        return self.second(x * Cube.apply(self.first(x))[..., None, None])


class Moody(nn.Module):
    """Depends on a counter, on Python's random numbers and on a buffer that it replaces."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("level", torch.ones(()))

    def forward(self, x):
        self.calls += 1
        self.level = self.level * 0.9 + 0.1 * x.detach().abs().mean()
        return (x * (self.calls + random.random()) / self.level).sin()


class Assigning(nn.Module):
    """Slice assignment, a buffer updated in its own forward, and work without gradients."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)
        self.register_buffer("centre", torch.zeros(4, 1, 1))

    def forward(self, x):
        y = self.conv(x)
        y[:, 0] = x[:, 1] * 2
        with torch.no_grad():
            self.centre.lerp_(y.mean((0, 2, 3)).view(4, 1, 1), 0.5)
            scale = y.std()
        return ((y - self.centre) / scale).sin().cos()


class Seeding(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Residual(4), Residual(4)

    def forward(self, x):
        x = x + self.first(x)[..., None, None]
        torch.manual_seed(5)
        return self.second(x)


class Branching(nn.Module):
    """Reads a value, which tensors without values cannot give."""

    def __init__(self):
        super().__init__()
        self.body = Residual()

    def forward(self, x):
        return self.body(x if x.abs().sum() > 0 else -x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.lstm = nn.GRUCell(64, 64), nn.LSTM(64, 4)

    def forward(self, x):
        state = None
        for row in x.transpose(1, 2).flatten(2).unbind(1):
            state = self.cell(row, state)
        return self.lstm(state[None])[0]


class Functional(nn.Module):
    """No layers at all."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(16, 16) / 4 for _ in range(16))

    def forward(self, x):
        for weight in self.weights:
            x = F.dropout((x @ weight).relu_(), 0.1, self.training)
        return x


def repeated(make, count=6):
    return nn.Sequential(*(make() for _ in range(count)))


NETWORKS = {
    "residual": Residual,
    "dense": Dense,
    "unet": UNet,
    "decoder": Decoder,
    "encoder": lambda: nn.Sequential(
        nn.Flatten(1, 2), repeated(lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 4)
    ),
    "custom function": lambda: repeated(CustomBlock),
    "custom function at the top": CustomAtTheTop,
    "python state": lambda: repeated(lambda: nn.Sequential(nn.Conv2d(4, 4, 1), Moody())),
    "spectral norm": lambda: repeated(
        lambda: nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 4, 1)), nn.SiLU(), nn.Tanh())
    ),
    "assignments": lambda: repeated(Assigning),
    "functional": Functional,
    "seeding": Seeding,
    "branching": Branching,
    "recurrent": Recurrent,
}
