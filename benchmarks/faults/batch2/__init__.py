"""The second batch: a U-Net, a BERT-style sentence encoder, a speaker network and an anchor head."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.faults import converters, tools
from benchmarks.faults.batch2.networks import AnchorHead, ChangeDetector, DropPathNet, SentenceEncoder, SpeakerNet, UNet
from benchmarks.faults.tools import Between, SpelledNorm, changed, faulty, healthy, located, rewritten, trained
from tests.compare.cases._case import convs, export, mlp, named

CASES, case = tools.registry()


def unet():
    return trained(UNet()), (torch.randn(1, 3, 12, 16),)


def encoder():
    return trained(SentenceEncoder()), (torch.randint(60, (3, 9)), tools.present(9, 6, 4).long())


def speaker():
    return trained(SpeakerNet()), (torch.randn(3, 10, 14),)


def anchors():
    return trained(AnchorHead()), (3 * torch.randn(1, 3, 8, 8),)


# The source was changed before the export.


@case
def upsampling_aligns_the_corners(folder):
    def enlarge(self, x):
        return F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True)

    return rewritten(folder, *unet(), "enlarge", enlarge, "attribute", dynamo=True)


@case
def skip_is_joined_on_the_other_side(folder):
    return rewritten(folder, *unet(), "join", lambda self, x, skip: torch.cat([skip, x], 1), "operator", "layout")


@case
def groups_take_every_other_channel(folder):
    def forward(self, x):
        groups = x.reshape(x.shape[0], 4, 2, -1)
        groups = groups - groups.mean((1, 3), keepdim=True)
        groups = groups / (groups.square().mean((1, 3), keepdim=True) + self.eps).sqrt()
        return groups.reshape(x.shape) * self.weight[:, None, None] + self.bias[:, None, None]

    return rewritten(folder, *unet(), "middle.norm.forward", forward, "operator", "attribute", dynamo=True)


@case
def gelu_became_its_sigmoid_form(folder):
    return rewritten(folder, *encoder(), "layers.*.activate", lambda self, x: x * (1.702 * x).sigmoid(), "operator")


@case
def scores_are_scaled_by_the_model_width(folder):
    return rewritten(folder, *encoder(), "layers.*.scale", lambda self, scores: scores / 24**0.5, "weights")


@case
def positions_start_one_too_early(folder):
    def positions(self, mask):
        return self.places(mask.cumsum(1) * mask)

    return rewritten(folder, *encoder(), "positions", positions, "operator", dynamo=True)


@case
def mean_pooling_counts_the_padding(folder):
    return rewritten(folder, *encoder(), "pool", lambda self, x, mask: x.mean(1), "operator")


@case
def unit_vectors_lost_their_epsilon(folder):
    """Padded frames become NaN, which onnxruntime's LSTM turns into finite, wrong states."""

    def unit(self, x):
        return x / x.square().sum(1, keepdim=True).sqrt()

    module, args = speaker()
    args[0][2, :, 9:] = 0  # a short clip, padded
    return rewritten(folder, module, args, "unit", unit, "domain", "operator")


@case
def backward_state_is_read_at_the_wrong_end(folder):
    return rewritten(folder, *speaker(), "summary", lambda self, states: states[:, -1], "operator", "attribute")


@case
def box_sizes_are_not_capped(folder):
    return rewritten(folder, *anchors(), "cap", lambda self, log_sizes: log_sizes, "operator", gap=True, dynamo=True)


@case
def tower_has_the_weights_before_averaging(folder):
    module, args = anchors()
    altered = copy.deepcopy(module)
    for weight in altered.tower.parameters():
        weight.data *= 1 + 0.03 * torch.randn_like(weight)
    path = export(altered, args, folder, dynamo=False)
    return faulty(path, module, args, named(path, "Conv", under="/tower/tower.0/"), "weights")


@case
def later_frame_comes_first(folder):
    module, args = trained(ChangeDetector()), tuple(torch.randn(2, 1, 3, 8, 8))
    altered = changed(module, "frames", lambda self, first, second: (second, first))
    path = export(altered, args, folder, dynamo=False, input_names=["input_0", "input_1"])
    return faulty(path, module, args, (), "input_order")


# The exporter went wrong.


@case
def depth_is_scaled_by_the_traced_maximum(folder):
    module = Between(convs(3, 8, 8), lambda x: x / x.max().item(), convs(8, 8, 1))
    path, culprits = located(folder, module, (torch.randn(1, 3, 10, 10),), "step")
    return faulty(path, module, (2 * torch.randn(1, 3, 10, 10),), culprits, "traced_constant")


@case
def branch_on_the_length_is_frozen(folder):
    """Long inputs get a softer attention. The file keeps the branch for short ones."""

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.head = mlp(6, 12, 12), mlp(12, 12, 3)

        def temper(self, scores):
            return scores * (0.5 if scores.shape[-1] <= 12 else 0.3)

        def forward(self, tokens):
            x = self.stem(tokens)
            return self.head(self.temper(x @ x.transpose(1, 2)).softmax(-1) @ x)

    module, shapes = Attention().eval(), ({1: torch.export.Dim.AUTO},)
    path, culprits = located(folder, module, (torch.randn(2, 7, 6),), "temper", dynamo=True, dynamic_shapes=shapes)
    return faulty(path, module, (torch.randn(2, 17, 6),), culprits, "traced_constant")


@case
def diagonal_is_not_cleared(folder):
    def affinity(x):
        scores = x @ x.transpose(1, 2)
        scores.diagonal(0, 1, 2).zero_()
        return scores

    module, args = Between(mlp(6, 8, 8), affinity, mlp(7, 12, 3)), (torch.randn(2, 7, 6),)
    path = export(module, args, folder, dynamo=False)
    return faulty(path, module, args, named(path, "MatMul", under="/head/head.0/") | {"/MatMul"}, "operator")


@case
def stochastic_depth_was_exported_for_training(folder):
    module, args = trained(DropPathNet()), (torch.randn(8, 3, 6, 6),)
    path, culprits = located(folder, copy.deepcopy(module).train(), args, "drop", dynamo=True)
    return faulty(path, module, args, culprits, "training_mode")


@case
def negative_offsets_are_divided_towards_zero(folder):
    def with_buckets(x, offsets):
        return x + (offsets // 4).unsqueeze(-1)

    module, args = Between(mlp(6, 12), with_buckets, mlp(12, 12, 3)), (torch.randn(2, 9, 6), torch.randint(-9, 9, (9,)))
    path = export(module, args, folder, dynamo=False)
    return faulty(path, module, args, {"/Div", "/Cast", "/Cast_1"}, "operator")


@case
def sum_of_path_scores_overflows(folder):
    def paths(x):
        scores = (8 * x + 8).cumsum(1)
        return torch.logaddexp(scores[..., :6], scores[..., 6:]) / 50

    module, args = Between(mlp(5, 12, 12), paths, nn.Linear(6, 3)), (torch.randn(2, 14, 5),)
    path = export(module, args, folder, dynamo=True)
    return faulty(path, module, args, named(path, "Exp"), "precision", "operator", verdict="nonfinite")


# A converter went wrong.


@case
def mask_value_sets_the_range_of_the_scores(folder):
    module, args = encoder()
    for layer in module.layers:
        layer.q.weight.data *= 3  # attention as sharp as after training
    path = converters.static_int8(export(module, args, folder, dynamo=False), [args])
    culprits = tools.nodes_where(path, lambda n: n.name.startswith("/layers.0/Add_output_0_")) | {"/layers.0/Add"}
    return faulty(path, module, args, culprits, "quantization")


@case
def one_large_filter_flattens_the_others(folder):
    module, args = nn.Sequential(convs(3, 8), convs(8, 8), convs(8, 8, 4)).eval(), (torch.randn(2, 3, 10, 10),)
    module[0][0].weight.data[2], module[0][0].bias.data[2] = 0, 0  # a dead channel, whose readers were free to grow
    module[1][0].weight.data[:, 2] *= 400
    path = converters.dynamic_int8(export(module, args, folder, dynamo=False))
    culprits = named(path, "ConvInteger", "Mul", under="/1/1.0/Conv_quant")
    return faulty(path, module, args, culprits, "quantization")


@case
def map_coordinates_collapse_in_half(folder):
    module = Between(nn.Identity(), lambda track: track - track[:, :1], mlp(2, 16, 16, 4))
    args = (torch.tensor([5200.0, 9100.0]) + 0.5 * torch.randn(2, 12, 2).cumsum(1),)
    path = converters.float16(export(module, args, folder, dynamo=False, input_names=["track"]))
    culprits = tools.nodes_where(path, lambda n: "track" in n.input or n.op_type == "Sub")
    return faulty(path, module, args, culprits, "precision")


@case
def rms_norm_of_channels_is_fused_over_time(folder):
    stem, head = (nn.Sequential(nn.Conv1d(width, 12, 3, padding=1), nn.ELU()) for width in (4, 12))
    module = trained(nn.Sequential(stem, SpelledNorm((12, 1), 1, centre=False), head, nn.Conv1d(12, 2, 1)))
    args = (torch.randn(2, 4, 12),)
    path = converters.transformer_fusions(export(module, args, folder, dynamo=False, opset=17))
    return faulty(path, module, args, named(path, "SimplifiedLayerNormalization"), "operator", "attribute")


@case
def simplifier_folded_the_batch_size(folder):
    def patches(x):
        return x.reshape(x.shape[0], 8, x.shape[2] * x.shape[3]).transpose(1, 2)

    module = Between(convs(3, 8, 8), patches, mlp(8, 16, 4))
    path = export(module, (torch.randn(1, 3, 6, 6),), folder, dynamo=False, **tools.dynamic(image=[0]))
    converters.declared_dynamic(converters.simplified(path, overwrite_input_shapes={"image": [1, 3, 6, 6]}), 0)
    args = (torch.randn(3, 3, 6, 6),)
    return faulty(path, module, args, {"/Reshape"}, "fixed_shape", "traced_constant", verdict="error")


# Healthy.


@case
def healthy_dynamic_int8_encoder(folder):
    module, args = encoder()
    return healthy(converters.dynamic_int8(export(module, args, folder, dynamo=False)), module, args)


@case
def healthy_float16_unet(folder):
    module, args = unet()
    return healthy(converters.float16(export(module, args, folder, dynamo=False)), module, args)


@case
def healthy_fused_encoder(folder):
    module, args = encoder()
    return healthy(converters.transformer_fusions(export(module, args, folder, dynamo=False, opset=14)), module, args)


@case
def healthy_speaker_net_at_a_newer_opset(folder):
    module, args = speaker()
    return healthy(converters.at_opset(export(module, args, folder, dynamo=False, opset=11), 21), module, args)


@case
def healthy_layer_norm_from_raw_moments(folder):
    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean * mean
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias

    module, args = encoder()
    return healthy(export(changed(module, "*norm*.forward", forward), args, folder, dynamo=True), module, args)


@case
def healthy_banned_actions(folder):
    def policy(x, allowed):
        return (5 * x).masked_fill(~allowed, -1e30).log_softmax(-1)

    module, args = Between(mlp(8, 24, 10), policy, nn.Identity()), (torch.randn(6, 8), torch.rand(6, 10) > 0.4)
    return healthy(export(module, args, folder, dynamo=True), module, args)


@case
def healthy_window_sums_from_a_running_total(folder):
    def window_sums(x):
        total = (x + 5).cumsum(1)
        return total[:, 4:] - total[:, :-4] - 20

    module, args = Between(mlp(4, 12), window_sums, mlp(12, 12, 3)), (torch.randn(2, 100, 4),)
    return healthy(export(module, args, folder, dynamo=True), module, args)
