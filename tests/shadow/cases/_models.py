"""The models that several cases use."""

import torch
import transformers as hf

from tests.shadow.cases._sequence import SIZES, TOKENS, tiny


def llama():
    return tiny(hf.LlamaForCausalLM, **SIZES | {"num_hidden_layers": 3}, num_key_value_heads=2)


def gpt2():
    return tiny(hf.GPT2LMHeadModel, **TOKENS, n_embd=48, n_layer=2, n_head=4, n_positions=64, initializer_range=0.2)


def whisper():
    """The model, and features of two clips."""
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
    model = tiny(
        hf.WhisperForConditionalGeneration,
        **TOKENS,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        d_model=32,
        num_mel_bins=8,
        max_source_positions=12,
        max_target_positions=32,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        init_std=0.2,
    )
    return model, {"input_features": torch.randn(2, 8, 24)}
