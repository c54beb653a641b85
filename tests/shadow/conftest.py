import pytest
import torch


@pytest.fixture(autouse=True)
def same_prompts_in_any_order():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    """A Llama, and its file with optimum's names."""
    from tests.shadow.cases._models import llama
    from tests.shadow.cases._sequence import export_decoder

    module = llama()
    return module, export_decoder(module, tmp_path_factory.mktemp("llama"), dynamo=False)


@pytest.fixture(scope="session")
def fused_decoder(decoder, tmp_path_factory):
    """The same Llama, as onnxruntime-genai builds it."""
    from tests.shadow.cases._sequence import export_genai

    return decoder[0], export_genai(decoder[0], tmp_path_factory.mktemp("genai"))


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    """A T5, a padded batch, and its encoder, first step and later steps."""
    import transformers as hf

    from tests.shadow.cases._sequence import TOKENS, export_seq2seq, prompts, tiny

    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    module = tiny(hf.T5ForConditionalGeneration, **TOKENS, **sizes, decoder_start_token_id=0)
    module.generation_config.no_repeat_ngram_size = 1  # or it would say one token over and over
    source = prompts(7, 4, side="right")
    files = export_seq2seq(module, source, tmp_path_factory.mktemp("t5"), dynamo=False)
    return module, source, [path for paths in files.values() for path in paths]
