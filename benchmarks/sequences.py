"""Shadowing real models: verdicts on healthy and spoiled files, time, and memory.

python -m benchmarks.sequences FOLDER [PART...]

The parts are in PARTS. Models that are not in the folder are downloaded and exported first.
It needs onnxruntime-genai and silero-vad.
"""

import importlib.util
import io
import sys
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import torch
import transformers as hf
from huggingface_hub import snapshot_download

import inspector as oi
from benchmarks.fresh import cpu_seconds, in_fresh_process
from tests.shadow.cases._sequence import export_genai, export_seq2seq, greedy, prompts, tiny

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ONE_THREAD = oi.Runtime(threads=1)
torch.set_num_threads(1)  # a second thread spins, and that counts as CPU time
DECODER_FILES = ("decoder_model.onnx", "decoder_with_past_model.onnx")
TONE = np.sin(np.arange(32000) * np.linspace(0.05, 0.2, 32000)).astype(np.float32)


def smollm(folder, precision):
    """The module, its tokenizer, a prompt, and the file that onnxruntime-genai builds."""
    target = Path(folder) / f"smollm2-{precision}"
    if not (target / "model.onnx").exists():
        from onnxruntime_genai.models import builder

        source = snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["onnx/*"])
        args = (None, source, str(target), precision, "cpu", str(target / "cache"))
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            builder.create_model(*args, **builder.parse_extra_options(*args, ["hf_token=false"]))
    tokenizer = hf.AutoTokenizer.from_pretrained(SMOLLM)
    chat = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    module = hf.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).eval()
    return module, tokenizer, prompt, target / "model.onnx"


def in_three_files(module, source, folder):
    if not (folder / DECODER_FILES[1]).exists():
        folder.mkdir(parents=True, exist_ok=True)
        export_seq2seq(module, source, folder, dynamo=False)
    return {module.get_encoder(): [folder / "encoder_model.onnx"], module: [folder / name for name in DECODER_FILES]}


class Detector(torch.nn.Module):
    """silero-vad's TorchScript module keeps its state in attributes. The file takes it as inputs."""

    def __init__(self, script):
        super().__init__()
        self.net = script._model

    def forward(self, input, state, sr):
        return self.net(input, state)


def smollm_in_float32(folder):
    """Files, a program, a tokenizer, and a function that plants a fault and returns the node."""
    module, tokenizer, prompt, path = smollm(folder, "fp32")

    def short_window(editor):
        node = editor.model.nodes(op="GroupQueryAttention").index[17]
        editor.set_attributes(node, local_window_size=prompt["input_ids"].shape[1] + 3)
        return node

    return {module: [path]}, greedy(module, prompt, 12), tokenizer, short_window


def smollm_in_int4(folder):
    module, tokenizer, prompt, path = smollm(folder, "int4")
    return {module: [path]}, greedy(module, prompt, 12), tokenizer, None


def whisper(folder):
    def reversed_cache(editor):
        node = editor.model.tensors().loc["present.2.decoder.value", "producer"]
        editor.replace(node, "Concat", *editor.model.nodes().loc[node, "inputs"][::-1], axis=-2)
        return node

    module = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    extractor = hf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    clips = {"input_features": extractor([TONE, TONE[::-1]], sampling_rate=16000, return_tensors="pt").input_features}
    files = in_three_files(module, clips, Path(folder) / "whisper-tiny")
    one = {"input_features": clips["input_features"][:1]}
    return files, greedy(module, one), hf.AutoTokenizer.from_pretrained("openai/whisper-tiny"), reversed_cache


def t5(folder):
    def other_axis(editor):
        node = editor.model.nodes(op="Softmax").index[5]
        editor.set_attributes(node, axis=1)
        return node

    module = hf.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small").eval()
    tokenizer = hf.AutoTokenizer.from_pretrained("google-t5/t5-small")
    texts = [
        "translate English to German: The house is small.",
        "translate English to French: I read a book each week.",
    ]
    source = dict(tokenizer(texts, padding=True, return_tensors="pt"))
    files = in_three_files(module, source, Path(folder) / "t5-small")
    return files, greedy(module, source), tokenizer, other_axis


def silero(folder):
    data = Path(importlib.util.find_spec("silero_vad").origin).parent / "data"
    detector = Detector(torch.jit.load(data / "silero_vad.jit")).eval()

    @torch.no_grad()
    def listen():
        state, audio = torch.zeros(2, 1, 128), torch.from_numpy(0.3 * TONE)[None]
        for start in range(0, 30 * 512, 512):
            _, state = detector(audio[:, start : start + 576], state, 16000)

    def swapped_halves(editor):
        node = "16k//decoder/Concat"
        editor.replace(node, "Concat", *editor.model.nodes().loc[node, "inputs"][::-1], axis=0)
        return node

    return {detector: [data / "silero_vad.onnx"]}, listen, None, swapped_halves


def shadowed(files, program, tokenizer=None):
    with oi.shadow(files, tokenizer=tokenizer, runtime=ONE_THREAD) as shadow:
        program()
    return shadow


def real(build, folder):
    files, program, tokenizer, spoil = build(folder)
    start = cpu_seconds()
    with peak_memory() as peak:
        print(f"\n{build.__name__}: {shadowed(files, program, tokenizer)}")
    print(f"[{cpu_seconds() - start:.0f} s, {peak[0]:,.0f} MB]", flush=True)
    if spoil:
        module, paths = list(files.items())[-1]
        editor, start = oi.Editor(paths[-1]), cpu_seconds()
        node = spoil(editor)
        shadow = shadowed({**files, module: [*paths[:-1], editor.model]}, program, tokenizer)
        print(f"spoiled: {shadow}\nright node: {shadow.culprit == node}, repaired: {oi.repair(shadow).fixed}")
        print(f"[{cpu_seconds() - start:.0f} s]", flush=True)


def generate_with_onnxruntime(path, prompt, tokens):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name.replace("present", "past_key_values") for output in session.get_outputs()[1:]]
    state, ids = {name: np.zeros((1, 3, 0, 64), np.float32) for name in names}, prompt["input_ids"].numpy()
    for total in range(ids.shape[1], ids.shape[1] + tokens):
        logits, *cache = session.run(None, {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64), **state})
        state, ids = dict(zip(names, cache)), logits[:, -1:].argmax(-1)
    return sum(array.nbytes for array in state.values())


@contextmanager
def peak_memory():
    """Yields a list whose one entry becomes the peak megabytes of this process and its workers."""
    own, peak, done = psutil.Process(), [0.0], threading.Event()

    def resident(process):
        try:
            return process.memory_info().rss / 1e6
        except psutil.Error:
            return 0

    def watch():
        while not done.wait(0.1):
            peak[0] = max(peak[0], sum(map(resident, (own, *own.children(recursive=True)))))

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()


def one_side(folder, tokens, ours):
    """CPU seconds, peak megabytes, and the cache's megabytes."""
    module, _, prompt, path = smollm(folder, "fp32")
    program, cache = greedy(module, prompt, tokens), 0
    start = cpu_seconds()
    with peak_memory() as peak:
        if ours:
            shadowed({module: path}, program).assert_close()
        else:
            program()
            cache = generate_with_onnxruntime(path, prompt, tokens)
    return cpu_seconds() - start, peak[0], cache / 1e6


def speed(folder, tokens=32):
    theirs, ours = (in_fresh_process(one_side, folder, tokens, side) for side in (False, True))
    print(
        f"{tokens} tokens: {ours[0]:.1f} s against {theirs[0]:.1f} s ({ours[0] / theirs[0]:.2f} times), "
        f"{ours[1] - theirs[1]:,.0f} MB beyond their {theirs[1]:,.0f} MB, with a cache of {theirs[2]:.1f} MB",
        flush=True,
    )


def large_llama():
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4}
    return tiny(hf.LlamaForCausalLM, **sizes, num_attention_heads=32, vocab_size=32000, max_position_embeddings=256)


def build_large(folder):
    folder.mkdir(parents=True, exist_ok=True)
    export_genai(large_llama(), folder)


def large(folder):
    folder = Path(folder) / "llama-1b"
    if not (folder / "model.onnx").exists():
        in_fresh_process(build_large, folder)
    module, editor = large_llama(), oi.Editor(folder / "model.onnx")
    node = editor.model.nodes(op="SkipSimplifiedLayerNormalization").index[25]
    editor.set_attributes(node, epsilon=0.1)
    start = cpu_seconds()
    with peak_memory() as peak:
        result = oi.compare(editor.model, module, prompts(6), steps=2, runtime=ONE_THREAD)
        print(result, f"\nright node: {result.culprit == node}")
    weights = sum(parameter.numel() for parameter in module.parameters())
    print(
        f"{weights / 1e9:.2f} billion weights: {cpu_seconds() - start:.0f} s, {peak[0] * 1e6 / 2**30:.1f} GiB at most"
    )


PARTS = {build.__name__: partial(real, build) for build in (smollm_in_float32, smollm_in_int4, whisper, t5, silero)}
PARTS |= {"speed": speed, "memory": partial(speed, tokens=320), "large": large}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](sys.argv[1])
