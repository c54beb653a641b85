"""The Sequence record and the export helpers that the cases share."""

import inspect
import io
import warnings
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import onnx
import pytest
import tokenizers
import torch
import transformers as hf
import transformers.masking_utils
from torch import Tensor, nn

from tests.compare.cases._case import Cause, Verdict

VOCABULARY = 96
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {
    **TOKENS,
    "hidden_size": 64,
    "intermediate_size": 80,  # not the vocabulary's size, by which onnxruntime-genai finds the head
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
}

Axes = dict[int, str]

CACHE = "cache" if "cache" in inspect.signature(hf.LlamaForCausalLM.forward).parameters else "past_key_values"


def _broadcast_mask(mask: Callable[..., Tensor], bh_indices: bool = True) -> Callable[..., Tensor]:
    return lambda batch, head, queries, keys: mask(batch, head, queries[:, None], keys[None, :])


# transformers 4 builds its masks with vmap, whose sizes PyTorch 2.5 freezes in an export.
if torch.__version__ < "2.6" and hasattr(hf.masking_utils, "_vmap_for_bhqkv"):
    hf.masking_utils._vmap_for_bhqkv = _broadcast_mask


@dataclass(frozen=True)
class Sequence:
    """ONNX files, the modules they came from, a program that calls these many times, and the right diagnosis."""

    files: dict[nn.Module, list[Path]]
    program: Callable[[], object]
    verdict: Verdict
    call: int | None = None  # the first that departs, counted from 0 over the calls of all the modules
    file: Path | None = None
    culprits: frozenset[str] = frozenset()  # any one of them is a right first answer
    cause: Cause | Literal["state"] = "none"
    repairable: bool = False  # other attributes, constants or wiring of the state make it match, with no new node


def tiny(architecture: type[hf.PreTrainedModel], **config: Any) -> hf.PreTrainedModel:
    """A random model, with the uneven biases and gains that training leaves behind."""
    torch.manual_seed(0)
    if torch.__version__ < "2.6":  # its export of fused attention gives NaN on padding
        config = {"attn_implementation": "eager", **config}
    model = architecture(architecture.config_class(**config)).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def prompts(*lengths: int, side: Literal["left", "right"] = "left") -> dict[str, Tensor]:
    """What a tokenizer returns for texts of these lengths."""
    rows = [torch.randint(3, VOCABULARY, (length,)) for length in lengths]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def greedy(model: hf.PreTrainedModel, inputs: dict[str, Tensor], tokens: int = 8) -> Callable[[], object]:
    """A program that generates exactly this many tokens."""
    return partial(model.generate, **inputs, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)


class Wrapper(nn.Module):
    """Flat tensors in and out, for the export only."""

    def __init__(self, model: nn.Module, names: Iterable[str], step: Callable[..., Any]):
        super().__init__()
        self.model, self.names, self.step = model, list(names), step

    def forward(self, *tensors: Tensor) -> Any:
        return self.step(self.model, dict(zip(self.names, tensors, strict=True)))


def export_step(
    model: nn.Module,
    step: Callable[..., Any],
    path: Path,
    inputs: dict[str, tuple[Tensor, Axes]],
    outputs: dict[str, Axes],
    *,
    dynamo: bool,
) -> Path:
    """Export `step(model, inputs by name)` quietly. Each input is an example and its dynamic axes."""
    axes = {name: dynamic for name, (_, dynamic) in inputs.items()}
    if dynamo and any(axes.values()) and torch.__version__ < "2.8":
        pytest.skip("needs torch 2.8: named dynamic_shapes")
    options = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes | outputs}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Wrapper(model, inputs, step).eval(),
            tuple(example for example, _ in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamo=dynamo,
            opset_version=18,
            external_data=False,
            verbose=False,
            **(options if any(axes.values()) else {}),
        )
    return path


def _flat(cache: hf.Cache, prefix: str, part: str = "") -> dict[str, Tensor]:
    """The cache's tensors under optimum's names."""
    if isinstance(cache, hf.EncoderDecoderCache):
        both = _flat(cache.self_attention_cache, prefix, "decoder.")
        both |= _flat(cache.cross_attention_cache, prefix, "encoder.")
        return dict(sorted(both.items()))
    return {
        f"{prefix}.{index}.{part}{kind}": tensor
        for index, layer in enumerate(cache.layers)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _cache(feed: dict[str, Tensor], part: str = "") -> hf.DynamicCache:
    """A cache that holds the past among these inputs, and never trims it."""
    past = [tensor for name, tensor in feed.items() if name.startswith("past_key_values") and part in name]
    return hf.DynamicCache(list(zip(past[::2], past[1::2], strict=True))) if past else hf.DynamicCache()


def _state_axes(name: str, length: str) -> Axes:
    return {0: "batch_size", 2: "encoder_sequence_length" if ".encoder." in name else length}


def export_decoder(
    model: hf.PreTrainedModel,
    folder: Path,
    *,
    dynamo: bool,
    name: str = "model.onnx",
    past: int = 5,
    positions: Callable[[dict[str, Tensor]], Tensor] | None = None,
) -> Path:
    """A decoder traced with this many past tokens; 0 gives it no past inputs. `positions` replaces position_ids."""

    def step(model: nn.Module, feed: dict[str, Tensor]) -> tuple[Tensor, ...]:
        out = model(
            input_ids=feed["input_ids"],
            attention_mask=feed["attention_mask"],
            position_ids=positions(feed) if positions else feed["position_ids"],
            **{CACHE: _cache(feed)},
        )
        return out.logits, *_flat(out[CACHE], "present").values()

    with torch.no_grad():
        cache = model(**prompts(past or 1, past or 1), **{CACHE: hf.DynamicCache()})[CACHE]
    tokens = {0: "batch_size", 1: "sequence_length"}
    inputs = {
        "input_ids": (prompts(3, 3)["input_ids"], tokens),
        "attention_mask": (torch.ones(2, past + 3, dtype=torch.long), {0: "batch_size", 1: "total_sequence_length"}),
    }
    if not positions:
        inputs["position_ids"] = (torch.arange(past, past + 3).repeat(2, 1), tokens)
    if past:
        inputs |= {n: (t, _state_axes(n, "past_sequence_length")) for n, t in _flat(cache, "past_key_values").items()}
    outputs = {"logits": tokens} | {n: _state_axes(n, "total_sequence_length") for n in _flat(cache, "present")}
    return export_step(model, step, folder / name, inputs, outputs, dynamo=dynamo)


def export_seq2seq(
    model: hf.PreTrainedModel, source: dict[str, Tensor], folder: Path, *, dynamo: bool
) -> dict[nn.Module, list[Path]]:
    """Three files: the encoder, the decoder's first step, and its later steps. `source` is a batch of two."""

    def encode(encoder: nn.Module, feed: dict[str, Tensor]) -> Tensor:
        return encoder(**feed).last_hidden_state

    def decode(model: nn.Module, feed: dict[str, Tensor]) -> tuple[Tensor, ...]:
        first = "encoder_hidden_states" in feed
        if first:
            states = feed["encoder_hidden_states"]
        else:  # only their shape is read
            states = feed["past_key_values.0.encoder.key"].transpose(1, 2).flatten(2)
        cache = None if first else hf.EncoderDecoderCache(_cache(feed, ".decoder."), _cache(feed, ".encoder."))
        out = model(
            decoder_input_ids=feed["input_ids"],
            attention_mask=feed.get("encoder_attention_mask"),
            encoder_outputs=(states,),
            **{CACHE: cache},
            use_cache=True,
        )
        return out.logits, *(t for n, t in _flat(out[CACHE], "present").items() if first or ".decoder." in n)

    ids = prompts(3, 3)["input_ids"]
    with torch.no_grad():
        out = model(**source, decoder_input_ids=ids, use_cache=True)
    batch = {0: "batch_size"}
    encoded, tokens = batch | {1: "encoder_sequence_length"}, batch | {1: "decoder_sequence_length"}
    mask = {"encoder_attention_mask": (source["attention_mask"], encoded)} if "attention_mask" in source else {}
    past = {n: (t, _state_axes(n, "past_sequence_length")) for n, t in _flat(out[CACHE], "past_key_values").items()}
    present = {n: _state_axes(n, "total_sequence_length") for n in _flat(out[CACHE], "present")}
    save = partial(export_step, dynamo=dynamo)

    inputs = {name: (tensor, encoded if tensor.ndim == 2 else batch) for name, tensor in source.items()}
    encoder = save(model.get_encoder(), encode, folder / "encoder_model.onnx", inputs, {"last_hidden_state": encoded})
    inputs = {"input_ids": (ids, tokens), "encoder_hidden_states": (out.encoder_last_hidden_state, encoded), **mask}
    first = save(model, decode, folder / "decoder_model.onnx", inputs, {"logits": tokens} | present)
    inputs = {"input_ids": (ids[:, :1].clone(), batch), **mask, **past}
    outputs = {"logits": batch} | {n: axes for n, axes in present.items() if ".decoder." in n}
    later = save(model, decode, folder / "decoder_with_past_model.onnx", inputs, outputs)
    return {model.get_encoder(): [encoder], model: [first, later]}


def export_genai(model: hf.PreTrainedModel, folder: Path, precision: str = "fp32") -> Path:
    """Build a file with GroupQueryAttention nodes, as onnxruntime-genai does."""
    with mock.patch("logging.basicConfig"):  # the import would turn on every library's INFO messages
        builder = pytest.importorskip("onnxruntime_genai.models.builder")

    checkpoint = folder / "checkpoint"
    words = tokenizers.models.BPE({f"<{index}>": index for index in range(VOCABULARY)}, [])
    args = (None, str(checkpoint), str(folder), precision, "cpu", str(folder / "cache"))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        model.save_pretrained(checkpoint)
        hf.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(checkpoint)
        builder.create_model(*args, **builder.parse_extra_options(*args, ["hf_token=false"]))
    return folder / "model.onnx"


def producer(graph: onnx.GraphProto, tensor: str) -> onnx.NodeProto:
    """The node that computes this tensor."""
    return next(node for node in graph.node if tensor in node.output)


def readers(graph: onnx.GraphProto, tensor: str) -> list[onnx.NodeProto]:
    """The nodes that read this tensor's values, and not only its shape."""
    return [node for node in graph.node if tensor in node.input and node.op_type != "Shape"]


def rewire(nodes: Iterable[onnx.NodeProto], names: dict[str, str]) -> None:
    """Rename tensors where these nodes read or write them."""
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def set_constant(graph: onnx.GraphProto, node: onnx.NodeProto, index: int, value: Any) -> None:
    """Give one input of a node a constant of its own."""
    node.input[index] = f"constant_{len(graph.initializer)}"
    graph.initializer.append(onnx.numpy_helper.from_array(torch.tensor(value).numpy(), node.input[index]))
