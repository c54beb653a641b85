"""onnxruntime's transformer optimiser rewrote a BERT with its own operators, so many tensors and names are gone."""

from pathlib import Path

import torch
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn
from transformers import BertConfig, BertModel

from tests.compare.cases._case import Case, export


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {
            "vocab_size": 40,
            "hidden_size": 16,
            "intermediate_size": 24,
            "num_attention_heads": 4,
            "num_hidden_layers": 2,
        }
        self.encoder = BertModel(BertConfig(**sizes, initializer_range=0.3, attn_implementation="eager"))
        for name, value in self.named_parameters():
            if name.endswith("bias"):
                nn.init.normal_(value, std=0.1)

    def forward(self, tokens, present):
        return self.encoder(tokens, attention_mask=present).pooler_output


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randint(1, 40, (2, 8)), (torch.arange(8) < torch.tensor([[8], [5]])).long())
    path = export(module, args, folder, dynamo=True)
    optimize_model(str(path), "bert", num_heads=4, hidden_size=16, opt_level=0).save_model_to_file(str(path))
    return Case(path, module, args, "match")
