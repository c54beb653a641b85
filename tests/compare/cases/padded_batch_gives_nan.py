"""A padding token may attend to nothing. PyTorch's attention returns zeros for it, a plain Softmax NaN."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.qkv, self.head = mlp(10, 16), nn.Linear(16, 48), mlp(16, 16, 4)

    def forward(self, tokens, mask):
        x = self.stem(tokens)
        q, k, v = self.qkv(x).unsqueeze(1).chunk(3, dim=-1)
        return self.head(x + F.scaled_dot_product_attention(q, k, v, attn_mask=mask).squeeze(1))


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    mask = torch.full((2, 1, 6, 6), -torch.inf).triu(1)
    mask[1, :, :, :2] = -torch.inf  # the second sequence is padded on the left
    module, args = Net().eval(), (torch.randn(2, 6, 10), mask)
    path = export(module, args, folder, dynamo=False)
    return Case(path, module, args, "nonfinite", named(path, "Softmax"), "masked_softmax")
