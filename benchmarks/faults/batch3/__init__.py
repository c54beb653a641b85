"""The third batch: a streaming Conformer, an upscaler, a mixture of experts, a sound tagger and a point network."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.faults import converters, tools
from benchmarks.faults.batch3.networks import Conformer, Experts, PointNet, SoundTagger, Upscaler
from benchmarks.faults.tools import Between, SpelledNorm, changed, faulty, healthy, located, rewritten, trained
from tests.compare.cases._case import convs, export, mlp, named

CASES, case = tools.registry()


def conformer():
    return trained(Conformer()), (torch.randn(2, 12, 10), torch.arange(12))


def upscaler():
    return trained(Upscaler()), (torch.rand(1, 3, 8, 10) - 0.5,)


def experts():
    return trained(Experts()), (torch.randn(2, 7, 8),)


def tagger():
    return trained(SoundTagger()), (torch.randn(2, 1, 257),)


def convs1d(*channels):
    return trained(nn.Sequential(nn.Conv1d(*channels[:2], 3, padding=1), nn.PReLU(), nn.Conv1d(*channels[1:], 1)))


# The source was changed before the export.


@case
def feed_forward_takes_a_whole_step(folder):
    return rewritten(folder, *conformer(), "blocks.*.halve", lambda self, x: x, "operator", gap=True, dynamo=True)


@case
def causal_convolution_looks_ahead(folder):
    def convolve(self, x):
        return F.conv1d(x, self.depthwise.weight, self.depthwise.bias, padding=2, groups=16)

    return rewritten(folder, *conformer(), "blocks.1.convolve", convolve, "attribute", "operator")


@case
def window_is_one_frame_short(folder):
    def localise(self, scores, distance):
        return scores.masked_fill((distance < 0) | (distance >= 4), -1e4)

    return rewritten(folder, *conformer(), "blocks.*.localise", localise, "operator", "weights")


@case
def scores_are_not_capped(folder):
    return rewritten(folder, *conformer(), "blocks.*.cap", lambda self, scores: scores, "operator", gap=True)


@case
def pixels_are_shuffled_as_in_tensorflow(folder):
    def shuffle(self, x):
        batch, _, height, width = x.shape
        return x.reshape(batch, 2, 2, 4, height, width).permute(0, 3, 4, 1, 5, 2).reshape(batch, 4, 2 * height, -1)

    return rewritten(folder, *upscaler(), "shuffle", shuffle, "layout", "operator", "attribute", dynamo=True)


@case
def bicubic_became_bilinear(folder):
    def base(self, image):
        return F.interpolate(image, scale_factor=2.0, mode="bilinear")

    return rewritten(folder, *upscaler(), "base", base, "attribute", dynamo=True)


@case
def image_comes_out_channels_last(folder):
    return rewritten(folder, *upscaler(), "finish", lambda self, image: image.permute(0, 2, 3, 1), "layout")


@case
def expert_weights_do_not_sum_to_one(folder):
    return rewritten(folder, *experts(), "route", lambda self, logits: logits.softmax(-1).topk(2), "operator")


@case
def adapter_was_merged_without_its_scale(folder):
    module, args = experts()
    altered = changed(module, "adapted.forward", lambda self, x: self.base(x))
    altered.adapted.base.weight.data += altered.adapted.b.weight.data @ altered.adapted.a.weight.data
    path = export(altered, args, folder, dynamo=False)
    culprits = named(path, "MatMul", "Add", under="/adapted/")
    return faulty(path, module, args, culprits, "weights", "operator")


@case
def window_is_symmetric(folder):
    window = torch.hann_window(32, periodic=False)
    return rewritten(folder, *tagger(), "taper", lambda self, frames: frames * window, "weights", dynamo=True)


@case
def adaptive_pool_became_a_fixed_one(folder):
    def pool(self, x):
        return F.avg_pool2d(x, (2, 3))

    return rewritten(folder, *tagger(), "pool", pool, "attribute", "operator", dynamo=True)


@case
def expanded_distances_go_below_zero(folder):
    def distances(self, x):
        squares = x.square().sum(-1, keepdim=True)
        return (squares + squares.transpose(1, 2) - 2 * x @ x.transpose(1, 2)).sqrt()

    module, args = trained(PointNet()), (torch.randn(2, 20, 3),)
    return rewritten(
        folder, module, args, "distances", distances, "domain", "precision", "operator", verdict="nonfinite"
    )


# The exporter went wrong.


@case
def padding_to_whole_windows_is_frozen(folder):
    def windows(x):
        x = F.pad(x, (0, 0, 0, -int(x.shape[1]) % 4))
        return x.reshape(x.shape[0], -1, 4, 8)

    module = Between(mlp(5, 8, 8), windows, mlp(8, 8, 3))
    path, culprits = located(folder, module, (torch.randn(2, 10, 5),), "step", **tools.dynamic(tokens=[1]))
    culprits &= named(path, "Pad", "Reshape")
    return faulty(path, module, (torch.randn(2, 13, 5),), culprits, "fixed_shape", "traced_constant", verdict="error")


@case
def noise_floor_went_through_numpy(folder):
    def denoise(x):
        return x - torch.from_numpy(np.median(x.detach().numpy(), axis=2, keepdims=True))

    module = Between(convs1d(4, 8, 8), denoise, convs1d(8, 8, 2))
    path, culprits = located(folder, module, (torch.randn(1, 4, 15),), "step")
    return faulty(path, module, (torch.randn(1, 4, 15),), culprits, "traced_constant", repairable=False)


@case
def scaling_of_a_narrowed_view_is_lost(folder):
    def to_pixels(x):
        x.narrow(-1, 0, 2).mul_(4)
        return x

    module = Between(nn.Sequential(mlp(6, 12), nn.Linear(12, 6), nn.Softplus()), to_pixels, mlp(6, 12, 3))
    return rewritten(folder, module, (torch.randn(2, 5, 6),), "step", None, "operator", gap=True)


@case
def one_batch_norm_was_left_in_training(folder):
    module, args = conformer()
    altered = copy.deepcopy(module)
    altered.blocks[1].batch_norm.train()
    options = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    path = export(altered, args, folder, dynamo=False, **options)
    return faulty(path, module, args, named(path, "BatchNormalization", under="/blocks.1/"), "training_mode")


@case
def roll_past_the_end_does_nothing(folder):
    """A shift that suits the early stages is longer than the last stage's map."""
    module = Between(convs(3, 8, 8), lambda x: x.roll((4, 4), (2, 3)), convs(8, 8, 4))
    return rewritten(folder, module, (torch.randn(1, 3, 3, 6),), "step", None, "attribute", "operator")


@case
def small_steps_cancel_in_the_discretisation(folder):
    def discretise(x):
        step = 1e-6 * F.softplus(x)
        return x * torch.expm1(-step) / step

    module, args = Between(mlp(6, 12, 12), discretise, mlp(12, 12, 3)), (torch.randn(2, 8, 6),)
    path = export(module, args, folder, dynamo=True)
    return faulty(path, module, args, named(path, "Exp", "Sub"), "precision", "operator")


# A converter went wrong.


@case
def prices_set_the_range_of_all_features(folder):
    module = Between(mlp(6, 12, 8), lambda x, price: torch.cat([x, price], 1), mlp(9, 16, 3))
    module.head[0].weight.data[:, 8] /= 2000
    args = (torch.randn(32, 6), 2000 * torch.rand(32, 1))
    path = converters.static_int8(export(module, args, folder, dynamo=False), [args])
    # The price's weights are too small for their own scale as well.
    culprits = tools.nodes_where(path, lambda n: n.name.startswith(("/Concat", "head.0.weight"))) | {
        "/head/head.0/Gemm"
    }
    return faulty(path, module, args, culprits, "quantization")


@case
def one_loud_clip_silences_the_batch(folder):
    stem = nn.Sequential(nn.Linear(12, 16, bias=False), nn.ReLU(), nn.Linear(16, 16, bias=False))
    module, frames = trained(nn.Sequential(stem, nn.LayerNorm(16), mlp(16, 16, 4))), torch.randn(4, 6, 12)
    frames[0] *= 1000
    path = converters.dynamic_int8(export(module, (frames,), folder, dynamo=False, input_names=["frames"]))
    culprits = tools.nodes_where(path, lambda n: any(name.startswith("frames") for name in n.input))
    return faulty(path, module, (frames,), culprits, "quantization")


@case
def floor_of_the_spectrum_is_raised_in_half(folder):
    """The converter lifts 1e-10 to the least float16, which is above the power of a quiet clip."""
    stem = nn.Conv1d(1, 8, 16, stride=8, bias=False)
    module = Between(stem, lambda x: (x.square() + 1e-10).log() / 4 + 5, convs1d(8, 8, 3))
    args = (1e-4 * torch.randn(2, 1, 128),)
    path = converters.float16(export(module, args, folder, dynamo=False))
    return faulty(path, module, args, {"/Mul", "/Add", "/Log"}, "precision", "weights")


@case
def global_norm_is_fused_over_channels_alone(folder):
    module = nn.Sequential(mlp(4, 8, 8), SpelledNorm(8, (1, 2)), mlp(8, 8, 2)).eval()
    args = (torch.randn(2, 20, 4),)
    path = converters.transformer_fusions(export(module, args, folder, dynamo=False, opset=17))
    return faulty(
        path, module, args, named(path, "LayerNormalization", "SimplifiedLayerNormalization"), "attribute", "operator"
    )


@case
def slimmer_folded_the_number_of_frames(folder):
    module = Between(convs1d(4, 8, 8), lambda x: x.sum(2) / x.shape[2], mlp(8, 8, 3))
    path = export(module, (torch.randn(2, 4, 10),), folder, dynamo=False, **tools.dynamic(frames=[2]))
    converters.declared_dynamic(converters.slimmed(path, input_shapes=["frames:2,4,10"]), 2)
    return faulty(path, module, (torch.randn(2, 4, 23),), named(path, "Div"), "traced_constant")


# Healthy.


@case
def healthy_static_int8_upscaler(folder):
    module, args = upscaler()
    samples = [args, *((torch.rand(1, 3, 8, 10) - 0.5,) for _ in range(4))]
    return healthy(converters.static_int8(export(module, args, folder, dynamo=False), samples), module, args)


@case
def healthy_float16_conformer(folder):
    module, args = conformer()
    return healthy(converters.float16(export(module, args, folder, dynamo=False)), module, args)


@case
def healthy_slimmed_experts(folder):
    module, args = experts()
    return healthy(converters.slimmed(export(module, args, folder, dynamo=True)), module, args)


@case
def healthy_merged_adapter(folder):
    module, args = experts()
    altered = changed(module, "adapted.forward", lambda self, x: self.base(x))
    altered.adapted.base.weight.data += 0.25 * altered.adapted.b.weight.data @ altered.adapted.a.weight.data
    return healthy(export(altered, args, folder, dynamo=False), module, args)


@case
def healthy_samples_of_sixteen_bits(folder):
    module, (wave,) = tagger()
    args = ((8000 * wave).round(),)
    return healthy(export(module, args, folder, dynamo=True), module, args)


@case
def healthy_outputs_of_very_different_sizes(folder):
    units = torch.tensor([1e-9, 1e-3, 1.0, 1e6])
    module, args = Between(trained(PointNet()), lambda x: x * units, nn.Identity()), (torch.randn(2, 20, 3),)
    return healthy(export(module, args, folder, dynamo=True), module, args)


@case
def healthy_saturated_gates(folder):
    def gated(x):
        return (40 * x[:, :4]).tanh() * (60 * x[:, 4:]).sigmoid()

    module, args = Between(convs1d(2, 8, 8), gated, convs1d(4, 8, 2)), (torch.randn(2, 2, 24),)
    return healthy(export(module, args, folder, dynamo=True), module, args)
