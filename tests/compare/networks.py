"""Small networks of several families, for faults that the cases do not cover."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.compare.cases._case import with_statistics


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(3, 1, 1))
        self.deep = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(8, 8, 3, groups=8), nn.GroupNorm(2, 8), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.LeakyReLU(0.1))
        self.out = nn.Sequential(nn.Conv2d(8, 12, 1), nn.PixelShuffle(2), nn.InstanceNorm2d(3, affine=True))

    def forward(self, image):
        skip = self.down(image)
        x = self.deep(F.max_pool2d(skip, 3, 2, 1))
        x = F.interpolate(x * self.gate(x), scale_factor=2, mode="bilinear")
        return self.out(self.up(torch.cat([x, skip], 1))).softmax(1)


class Decoder(nn.Module):
    """With RMS norm, rotary positions and a gated feed-forward."""

    def __init__(self):
        super().__init__()
        self.words, self.gain = nn.Embedding(40, 16), nn.Parameter(torch.rand(16) + 0.5)
        self.qkv, self.mix = nn.Linear(16, 48, bias=False), nn.Linear(16, 16)
        self.gate, self.up, self.down, self.norm = (
            nn.Linear(16, 24),
            nn.Linear(16, 24),
            nn.Linear(24, 16),
            nn.LayerNorm(16),
        )

    def forward(self, ids):
        x = self.words(ids) * 0.1
        h = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain
        q, k, v = (part.unflatten(-1, (2, 8)).transpose(1, 2) for part in self.qkv(h).chunk(3, -1))
        angles = torch.arange(ids.shape[1])[:, None] * torch.linspace(1, 0.1, 8)
        q, k = (t * angles.cos() + torch.cat([-t[..., 4:], t[..., :4]], -1) * angles.sin() for t in (q, k))
        x = self.norm(x + self.mix(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)))
        return x + self.down(F.gelu(self.gate(x)) * self.up(x))


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.ELU(), nn.MaxPool1d(3, 2, 1), nn.BatchNorm1d(8))
        self.lstm, self.gru = nn.LSTM(8, 6, batch_first=True, bidirectional=True), nn.GRU(12, 8, batch_first=True)
        self.head = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 5))

    def forward(self, sound):
        x = self.gru(self.lstm(self.front(sound).transpose(1, 2))[0])[0]
        return self.head(x.mean(1)).log_softmax(-1)


def build(name):
    torch.manual_seed(0)
    encoder = nn.TransformerEncoderLayer(16, 4, 32, batch_first=True, activation="gelu")
    module, example = {
        "segmenter": (Segmenter(), torch.randn(2, 3, 16, 24)),
        "decoder": (Decoder(), torch.randint(40, (2, 8))),
        "listener": (Listener(), torch.randn(3, 4, 14)),
        "encoder": (nn.Sequential(nn.Linear(10, 16), encoder, nn.Linear(16, 4)), torch.randn(2, 6, 10)),
    }[name]
    return with_statistics(module).eval(), (example,)
