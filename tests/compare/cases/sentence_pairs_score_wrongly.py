"""The file takes segment ids before the attention mask; the module takes them the other way round."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.segments = nn.Embedding(50, 16), nn.Embedding(2, 16)
        self.body, self.head = mlp(16, 16, 16), mlp(16, 3)

    def forward(self, ids, mask, segments):
        x = self.body(self.words(ids) + self.segments(segments))
        weights = mask.unsqueeze(-1).float()
        return self.head((x * weights).sum(1) / weights.sum(1))


class Serving(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids, segments, mask):
        return self.net(ids, mask, segments)


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, ids = Net().eval(), torch.randint(50, (2, 8))
    mask = (torch.arange(8) < torch.tensor([[8], [6]])).long()
    segments = (torch.arange(8) >= torch.tensor([[5], [3]])).long()
    names = ["input_0", "input_1", "input_2"]
    path = export(Serving(module).eval(), (ids, segments, mask), folder, dynamo=False, input_names=names)
    return Case(path, module, (ids, mask, segments), "mismatch", cause="input_order")
