"""Pretrained models with real, labelled inputs, for measuring what a loss of precision costs.

The data folder is not part of the project. It holds two files:

    sst2-dev.tsv          a line "sentence<TAB>0 or 1" for each of SST-2's 872 dev sentences (Socher et al. 2013)
    imagenet-sample.zip   photos of 224 by 224 pixels, whose names start with their ImageNet class as three digits
                          (Deng et al. 2009)

    task = tasks.build("sst2", data_folder, model_folder)
    task.path, task.module     the float export with dynamic axes, and its module
    task.tuning, task.test     lists of (inputs by name, label): search on the first, judge on the second
    task.score(outputs, label) one sample's score, where higher is better
"""

import io
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image

from benchmarks.zoo import Picked

NAMES = ("sst2", "minilm", "resnet50", "distilgpt2")
CHUNK = 48  # tokens
Sample = tuple[dict[str, np.ndarray], object]


@dataclass(frozen=True)
class Task:
    path: Path
    module: torch.nn.Module
    tuning: list[Sample]
    test: list[Sample]
    score: Callable[[list[np.ndarray], object], float]


def sentences(data: Path, checkpoint: str) -> list[Sample]:
    tokenizer = hf.AutoTokenizer.from_pretrained(checkpoint)
    rows = [line.rsplit("\t", 1) for line in (data / "sst2-dev.tsv").read_text("utf-8").splitlines()]
    encoded = [(tokenizer(text, return_tensors="np"), int(label)) for text, label in rows]
    return [({name: tokens[name] for name in ("input_ids", "attention_mask")}, label) for tokens, label in encoded]


def passages(data: Path, checkpoint: str, count: int = 120) -> list[Sample]:
    """The sentences run together and cut into pieces of equal length. Each is its own label."""
    text = " ".join(line.rsplit("\t", 1)[0] for line in (data / "sst2-dev.tsv").read_text("utf-8").splitlines())
    tokens = hf.AutoTokenizer.from_pretrained(checkpoint)(text, return_tensors="np", verbose=False)["input_ids"]
    pieces = tokens[0, : count * CHUNK].reshape(count, 1, CHUNK)
    return [({"input_ids": ids, "attention_mask": np.ones_like(ids)}, ids[0]) for ids in pieces]


def photos(data: Path, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)) -> list[Sample]:
    with zipfile.ZipFile(data / "imagenet-sample.zip") as archive:
        images = {int(name[:3]): Image.open(io.BytesIO(archive.read(name))) for name in archive.namelist()}
    scaled = {label: ((np.asarray(image) / 255 - mean) / std).astype(np.float32) for label, image in images.items()}
    return [({"pixel_values": pixels.transpose(2, 0, 1)[None].copy()}, label) for label, pixels in scaled.items()]


def accuracy(outputs: list[np.ndarray], label) -> float:
    return float(outputs[0].argmax() == label)


def cosine(outputs: list[np.ndarray], label) -> float:
    """Of the mean embedding, to the float model's."""
    embedding = outputs[0][0].mean(0)
    return float(embedding @ label / np.linalg.norm(embedding) / np.linalg.norm(label))


def log_likelihood(outputs: list[np.ndarray], label) -> float:
    """Of the next token. A drop of log(1.03) is 3% more perplexity."""
    logits = torch.from_numpy(outputs[0][0, :-1])
    return -float(torch.nn.functional.cross_entropy(logits, torch.from_numpy(label[1:])))


def assemble(name: str, model, output: str, samples: list[Sample], score, folder) -> Task:
    """Exports the model if its file is not there yet. Every third sample is for tuning."""
    names = list(samples[0][0])
    module, path = Picked(model, names, (output,)).eval(), Path(folder) / f"{name}.task.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        axes = {n: {0: "batch"} if n == "pixel_values" else {0: "batch", 1: "length"} for n in names}
        args = tuple(torch.from_numpy(value) for value in samples[0][0].values())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module, args, path, input_names=names, output_names=[output], dynamic_axes=axes,
                dynamo=False, opset_version=18,
            )  # fmt: skip
    if score is cosine:
        with torch.no_grad():
            states = (module(*map(torch.from_numpy, inputs.values()))[0] for inputs, _ in samples)
            samples = [(inputs, state[0].mean(0).numpy()) for (inputs, _), state in zip(samples, states)]
    return Task(path, module, samples[::3], [s for i, s in enumerate(samples) if i % 3], score)


def build(name: str, data: Path, folder) -> Task:
    if name == "sst2":
        checkpoint = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        model = hf.AutoModelForSequenceClassification.from_pretrained(checkpoint, attn_implementation="eager")
        return assemble(name, model, "logits", sentences(data, checkpoint), accuracy, folder)
    if name == "minilm":
        checkpoint = "sentence-transformers/all-MiniLM-L6-v2"
        model = hf.AutoModel.from_pretrained(checkpoint, attn_implementation="eager")
        return assemble(name, model, "last_hidden_state", sentences(data, checkpoint), cosine, folder)
    if name == "resnet50":
        model = hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
        return assemble(name, model, "logits", photos(data), accuracy, folder)
    if name == "distilgpt2":
        checkpoint = "distilbert/distilgpt2"
        model = hf.AutoModelForCausalLM.from_pretrained(checkpoint, use_cache=False, attn_implementation="eager")
        return assemble(name, model, "logits", passages(data, checkpoint), log_likelihood, folder)
    raise ValueError(f"unknown task {name!r}; choose from {NAMES}")
