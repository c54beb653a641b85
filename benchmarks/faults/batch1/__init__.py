"""The first batch: a MobileNet, a Llama-style decoder, a keyword spotter and a YOLO head."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.faults import converters, tools
from benchmarks.faults.batch1.networks import Decoder, Detector, Forecaster, KeywordSpotter, MobileNet
from benchmarks.faults.tools import Between, SpelledNorm, changed, faulty, healthy, located, rewritten, trained
from tests.compare.cases._case import convs, export, mlp, named

CASES, case = tools.registry()


def mobilenet(blocks=3):
    return trained(MobileNet(blocks)), (torch.randn(2, 3, 16, 16),)


def decoder():
    return trained(Decoder()), (torch.randint(1, 50, (2, 10)),)


def spotter():
    return trained(KeywordSpotter()), (torch.randn(2, 256),)


def detector():
    return trained(Detector()), (torch.randn(1, 3, 16, 20),)


# The source was changed before the export.


@case
def gates_have_the_slope_of_keras(folder):
    def gate(self, x):
        return (0.2 * x + 0.5).clamp(0, 1)

    return rewritten(folder, *mobilenet(), "blocks.*.gate", gate, "operator", "attribute", "weights", dynamo=True)


@case
def one_block_lost_its_shortcut(folder):
    return rewritten(folder, *mobilenet(), "blocks.1.join", lambda self, x, branch: branch, "operator", gap=True)


@case
def reflection_became_zero_padding(folder):
    def forward(self, x):
        return F.conv2d(x, self.weight, self.bias, stride=2, padding=1)

    module, args = mobilenet()
    path, culprits = located(folder, module, args, "down.forward", forward, dynamo=True)
    return faulty(path, module, args, culprits | named(path, "LeakyRelu"), "operator", "attribute")


@case
def rotary_pairs_are_interleaved(folder):
    def turn(self, x):
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)

    return rewritten(folder, *decoder(), "layers.*.turn", turn, "operator", "attribute", "layout")


@case
def key_heads_are_tiled(folder):
    def share(self, x):
        return x.repeat(1, 2, 1, 1)

    return rewritten(folder, *decoder(), "layers.*.share", share, "operator", "layout", dynamo=True)


@case
def gate_and_value_are_swapped(folder):
    def gate(self, x):
        value, gate = x.chunk(2, -1)
        return F.silu(gate) * value

    return rewritten(folder, *decoder(), "layers.1.gate", gate, "operator", "attribute")


@case
def norms_have_another_epsilon(folder):
    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))

    module, args = decoder()
    module.embed.weight.data *= 0.01
    return rewritten(folder, module, args, "layers.*.norm?.forward", forward, "weights", "attribute")


@case
def mask_value_became_infinite(folder):
    def weigh(self, scores, hidden):
        return scores.masked_fill(hidden, -torch.inf).softmax(-1)

    module, args = decoder()
    args[0][1, :3] = 0  # padded on the left
    return rewritten(folder, module, args, "layers.*.weigh", weigh, "masked_softmax", "weights", verdict="nonfinite")


@case
def logarithm_has_base_ten(folder):
    return rewritten(folder, *spotter(), "compress", lambda self, mel: (mel + 1e-6).log10(), "operator", dynamo=True)


@case
def variance_is_biased(folder):
    def standardise(self, x):
        centred = x - x.mean(1, keepdim=True)
        return centred / (centred.square().mean(1, keepdim=True).sqrt() + 1e-5)

    return rewritten(folder, *spotter(), "standardise", standardise, "operator")


@case
def max_pool_is_padded_with_zeros(folder):
    def pool(self, x):
        return F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, stride=1)

    return rewritten(folder, *detector(), "pool", pool, "operator", "attribute", "weights")


@case
def scores_come_before_boxes(folder):
    module, args = detector()
    path = export(changed(module, "results", lambda self, boxes, scores: (scores, boxes)), args, folder, dynamo=False)
    return faulty(path, module, args, (), "output_order")


# The exporter went wrong.


@case
def limiter_was_traced_on_a_loud_clip(folder):
    """Only loud clips are scaled to their peak, but the file scales all."""
    spotting, (wave,) = spotter()
    module = Between(nn.Conv1d(1, 1, 5, bias=False), lambda x: spotting.limit(x[:, 0]), spotting)
    path, culprits = located(folder, module, (10 * wave[:, None],), "step")
    return faulty(path, module, (0.05 * wave[:, None],), culprits, "traced_constant")


@case
def loop_stops_at_the_traced_length(folder):
    module = trained(Forecaster())
    path, culprits = located(folder, module, (torch.randn(2, 5, 5),), "scan", **tools.dynamic(series=[1]))
    culprits &= named(path, "Gather") | named(path, "Tanh")  # the fixed steps, and the state that ends too early
    culprits |= named(path, "Gemm", under="/head/head.0/")
    return faulty(path, module, (torch.randn(2, 11, 5),), culprits, "traced_constant", repairable=False)


@case
def sigmoid_on_a_permuted_view_is_lost(folder):
    def squash(x):
        x.permute(0, 2, 3, 1)[..., :4].sigmoid_()
        return x

    module = Between(nn.Sequential(convs(3, 8), nn.Conv2d(8, 8, 1)), squash, convs(8, 8, 4))
    return rewritten(folder, module, (torch.randn(1, 3, 8, 8),), "step", None, "operator", gap=True)


@case
def batch_norm_was_exported_for_training(folder):
    module, args = mobilenet()
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    path = export(copy.deepcopy(module), args, folder, dynamo=False, **options)
    return faulty(path, module, args, named(path, "BatchNormalization", under="/blocks/blocks.0/"), "training_mode")


@case
def points_in_one_pillar_overwrite_each_other(folder):
    def pillars(points, cells):
        return points.new_zeros(6, 12).index_put((cells,), points, accumulate=True)

    module, args = Between(mlp(4, 12, 12), pillars, mlp(12, 12, 3)), (torch.randn(20, 4), torch.randint(6, (20,)))
    return rewritten(folder, module, args, "step", None, "attribute", "operator")


@case
def log_sigmoid_of_a_poor_match_is_infinite(folder):
    def assignment(x):
        return F.logsigmoid(-30 * x @ x.transpose(1, 2)) / 100

    module, args = Between(mlp(6, 16, 16), assignment, nn.Linear(9, 4)), (torch.randn(2, 9, 6),)
    path = export(module, args, folder, dynamo=True)
    culprits = named(path, "Sigmoid", "Log")
    return faulty(path, module, args, culprits, "precision", "operator", "domain", verdict="nonfinite")


# A converter went wrong.


@case
def calibrated_on_images_of_another_range(folder):
    module, args = mobilenet(1)
    path = export(module, args, folder, dynamo=False, input_names=["image"])
    converters.static_int8(path, [(torch.rand(2, 3, 16, 16),) for _ in range(8)], per_channel=True)
    culprits = tools.nodes_where(path, lambda n: n.name.startswith("image_"))
    return faulty(path, module, args, culprits, "quantization")


@case
def one_huge_embedding_flattens_the_table(folder):
    module, args = decoder()
    module.embed.weight.data[0] *= 300  # the padding token, which these inputs do not hold
    path = converters.dynamic_int8(export(module, args, folder, dynamo=False))
    culprits = tools.nodes_where(path, lambda n: any(name.startswith("embed.weight") for name in n.input))
    return faulty(path, module, args, culprits, "quantization")


@case
def box_areas_overflow_in_half(folder):
    def areas(x):
        sides = x.sigmoid() * 640
        return sides[:, :2] * sides[:, 2:]

    module, args = Between(convs(3, 8, 8, 4), areas, nn.Flatten(2)), (torch.randn(1, 3, 8, 8),)
    path = converters.float16(export(module, args, folder, dynamo=False))
    return faulty(path, module, args, named(path, "Mul") - {"/Mul"}, "precision", verdict="nonfinite")


@case
def channel_norm_is_fused_over_the_last_axis(folder):
    module = nn.Sequential(convs(3, 8, 8), SpelledNorm((8, 1, 1), 1), convs(8, 8, 4)).eval()
    args = (torch.randn(1, 3, 8, 8),)
    path = converters.transformer_fusions(export(module, args, folder, dynamo=False, opset=17))
    return faulty(path, module, args, named(path, "SimplifiedLayerNormalization"), "operator", "attribute")


@case
def softmax_spans_the_image_at_an_older_opset(folder):
    module = Between(convs(3, 8, 8, 6), lambda x: x.softmax(1), nn.Conv2d(6, 2, 1))
    args = (torch.randn(1, 3, 6, 6),)
    path = converters.at_opset(export(module, args, folder, dynamo=False, opset=13), 12)
    return faulty(path, module, args, named(path, "Softmax"), "operator", "attribute")


# Healthy.


@case
def healthy_static_int8_mobilenet(folder):
    module, args = mobilenet(1)
    samples = [args, *((torch.randn(2, 3, 16, 16),) for _ in range(4))]
    path = converters.static_int8(export(module, args, folder, dynamo=False), samples, per_channel=True)
    return healthy(path, module, args)


@case
def healthy_float16_decoder(folder):
    module, args = decoder()
    args[0][1, 7:] = 0
    return healthy(converters.float16(export(module, args, folder, dynamo=False)), module, args)


@case
def healthy_simplified_detector(folder):
    module, args = detector()
    return healthy(converters.simplified(export(module, args, folder, dynamo=True)), module, args)


@case
def healthy_hardswish_spelled_out(folder):
    module, args = mobilenet()
    altered = changed(module, "blocks.*.activate", lambda self, x: x * F.relu6(x + 3) / 6)
    return healthy(export(altered, args, folder, dynamo=True), module, args)


@case
def healthy_scores_of_an_empty_scene(folder):
    module, args = detector()
    module.classes.bias.data -= 6
    module.box.weight.data *= 30
    return healthy(export(module, args, folder, dynamo=True), module, args)


@case
def healthy_near_silence(folder):
    module, (wave,) = spotter()
    wave[0] *= 1e-3
    wave[1, 100:] = 0
    return healthy(export(module, (wave,), folder, dynamo=True), module, (wave,))


@case
def healthy_ties_among_the_top_scores(folder):
    """The two sides pick other indices among equal zeros, and gather the same values."""

    def strongest(x):
        x = (x - 0.5).relu()
        return x.gather(-1, x.topk(12).indices)

    module, args = Between(mlp(8, 24, 24), strongest, mlp(12, 12, 4)), (torch.randn(6, 8),)
    return healthy(export(module, args, folder, dynamo=True), module, args)
