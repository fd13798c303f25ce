"""The work that Einloom is measured on, in the fastest plain PyTorch form we have found.

Each workload returns (function, inputs). Inputs that require a gradient make it a
training workload: one timed step is then forward plus backward. The function of the
same name in programs.ein, where there is one, takes the same inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Workload = tuple[Callable[..., Any], Sequence[Tensor]]
Maker = Callable[[], Workload]
SUITES: dict[str, dict[str, Maker]] = {}


def workload(suite: str) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        SUITES.setdefault(suite, {})[make.__name__] = make
        return make

    return register


def weight(*shape: int, fan_in: int = 1) -> Tensor:
    return (torch.randn(*shape) / math.sqrt(fan_in)).requires_grad_()


def boxes(*shape: int) -> Tensor:
    corner = torch.rand(*shape, 2) * 600
    return torch.cat([corner, corner + 8 + torch.rand(*shape, 2) * 200], -1)


# New operators: no library has a kernel for them. Forward and backward.


@workload("operators")
def capsule_conv() -> Workload:
    def f(x: Tensor, w: Tensor) -> Tensor:  # Folding the poses into batch and channels makes it one library call.
        B, C, H, W, N, M = x.shape
        K, _, R, S, _, J = w.shape
        x = x.permute(0, 4, 1, 5, 2, 3).reshape(B * N, C * M, H, W)
        w = w.permute(0, 5, 1, 4, 2, 3).reshape(K * J, C * M, R, S)
        y = F.conv2d(x, w, stride=2)
        return y.view(B, N, K, J, *y.shape[2:]).permute(0, 2, 4, 5, 1, 3).contiguous()

    return f, (weight(8, 16, 15, 15, 4, 4), weight(32, 16, 3, 3, 4, 4, fan_in=576))


@workload("operators")
def adder_conv() -> Workload:
    def f(x: Tensor, w: Tensor) -> Tensor:
        patches = F.unfold(x, 3, padding=1).transpose(1, 2)
        y = -torch.cdist(patches.flatten(0, 1), w.flatten(1), p=1)
        return y.view(x.shape[0], *x.shape[2:], -1).permute(0, 3, 1, 2).contiguous()

    return f, (weight(8, 32, 16, 16), weight(32, 32, 3, 3))


@workload("operators")
def involution() -> Workload:
    def f(x: Tensor, kernel: Tensor) -> Tensor:
        H, W = x.shape[3:]
        padded, taps = F.pad(x, (3, 3, 3, 3)), kernel.flatten(2, 3).unbind(2)
        return sum(padded[..., r : r + H, s : s + W] * taps[7 * r + s][:, :, None] for r in range(7) for s in range(7))

    return f, (weight(4, 4, 16, 28, 28), weight(4, 4, 7, 7, 28, 28, fan_in=49))


@workload("operators")
def locally_connected() -> Workload:
    def f(x: Tensor, w: Tensor) -> Tensor:
        patches = x.unfold(2, 3, 1).unfold(3, 3, 1)
        return torch.einsum("bcpqrs,pqcrsk->bkpq", patches, w).contiguous()

    return f, (weight(32, 16, 18, 18), weight(16, 16, 16, 3, 3, 32, fan_in=144))


@workload("operators")
def max_plus_matmul() -> Workload:
    def f(a: Tensor, b: Tensor) -> Tensor:
        return (a[:, :, None] + b).amax(1)

    return f, (weight(256, 256), weight(256, 256))


@workload("operators")
def window_attention() -> Workload:
    def neighbours(x: Tensor) -> Tensor:  # For each block of 32 queries, the 64 rows that they can see.
        blocks = F.pad(x, (0, 0, 16, 16)).unflatten(1, (-1, 32))
        return torch.cat([blocks[:, :-1], blocks[:, 1:]], 2)

    def f(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        offset = torch.arange(64, device=q.device) - torch.arange(32, device=q.device)[:, None]
        score = q.unflatten(1, (-1, 32)) @ neighbours(k).transpose(2, 3) / 8
        p = score.masked_fill((offset < 0) | (offset > 32), -math.inf).softmax(3)
        return (p @ neighbours(v)).flatten(1, 2)

    return f, (weight(8, 1024, 64), weight(8, 1024, 64), weight(8, 1024, 64))


@workload("operators")
def dilated_upsample() -> Workload:
    def f(x: Tensor, w: Tensor) -> Tensor:
        y = F.conv2d(x, w, stride=2, padding=2, dilation=2)
        return torch.cat([F.pixel_shuffle(y, 2), x], 1)

    return f, (weight(8, 32, 56, 56), weight(64, 32, 3, 3, fan_in=288))


# New networks. Forward and backward.


@workload("networks")
def mi_lstm() -> Workload:
    def f(x: Tensor, wx: Tensor, wh: Tensor, alpha: Tensor, beta1: Tensor, beta2: Tensor, bias: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[1], wh.shape[0])
        for u in x @ wx:
            v = h @ wh
            i, keep, o, z = (alpha * u * v + beta1 * u + beta2 * v + bias).chunk(4, 1)
            c = keep.sigmoid() * c + i.sigmoid() * z.tanh()
            h = o.sigmoid() * c.tanh()
        return h

    gates = [weight(1024) for _ in range(4)]
    return f, (torch.randn(28, 16, 28), weight(28, 1024, fan_in=28), weight(256, 1024, fan_in=256), *gates)


@workload("networks")
def lltm() -> Workload:
    def f(x: Tensor, wx: Tensor, wh: Tensor, bias: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[1], wh.shape[0])
        for u in x @ wx + bias:
            i, o, z = torch.addmm(u, h, wh).chunk(3, 1)
            c = c + i.sigmoid() * F.elu(z)
            h = o.sigmoid() * c.tanh()
        return h

    return f, (torch.randn(28, 64, 28), weight(28, 384, fan_in=28), weight(128, 384, fan_in=128), weight(384))


@workload("networks")
def sub_lstm() -> Workload:
    def f(x: Tensor, wx: Tensor, wh: Tensor, bias: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[1], wh.shape[0])
        for u in x @ wx + bias:
            i, keep, z, o = torch.addmm(u, h, wh).sigmoid().chunk(4, 1)
            c = keep * c + z - i
            h = c.sigmoid() - o
        return h

    return f, (torch.randn(28, 16, 28), weight(28, 512, fan_in=28), weight(128, 512, fan_in=128), weight(512))


@workload("networks")
def scrnn() -> Workload:
    def f(x: Tensor, wb: Tensor, wa: Tensor, wp: Tensor, wr: Tensor) -> tuple[Tensor, Tensor]:
        s = x.new_zeros(x.shape[1], wb.shape[1])
        h = x.new_zeros(x.shape[1], wr.shape[0])
        for slow, fast in zip(x @ wb, x @ wa, strict=True):
            s = 0.5 * slow + 0.5 * s
            h = (fast + s @ wp + h @ wr).sigmoid()
        return h, s

    return f, (
        torch.randn(28, 16, 28),
        weight(28, 64, fan_in=28),
        weight(28, 128, fan_in=28),
        weight(64, 128, fan_in=64),
        weight(128, 128, fan_in=128),
    )


@workload("networks")
def capsule_net() -> Workload:
    def squash(s: Tensor) -> Tensor:
        n = (s * s).sum(-1, keepdim=True)
        return s * n.sqrt() / (1 + n)

    def f(x: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
        primary = F.conv2d(F.conv2d(x, w1).relu(), w2, stride=2)
        u = squash(primary.view(x.shape[0], 8, -1).transpose(1, 2))
        votes = torch.einsum("bni,knij->bknj", u, w3)
        logits = x.new_zeros(votes.shape[:3])
        for _ in range(2):
            v = squash((logits.softmax(1)[..., None] * votes).sum(2))
            logits = logits + (votes * v[:, :, None]).sum(3)
        return squash((logits.softmax(1)[..., None] * votes).sum(2))

    return f, (
        torch.rand(16, 1, 28, 28),
        weight(256, 1, 9, 9, fan_in=81),
        weight(256, 256, 9, 9, fan_in=20736),
        weight(10, 1152, 8, 16, fan_in=64),
    )


@workload("networks")
def shuffle_unit() -> Workload:
    def norm(x: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, training=True)

    def f(x: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
        y = norm(F.conv2d(x, w1.flatten(0, 1)[..., None, None], groups=3)).relu()
        y = y.unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2)
        y = norm(F.conv2d(y, w2[:, None], padding=1, groups=y.shape[1]))
        return (x + norm(F.conv2d(y, w3.flatten(0, 1)[..., None, None], groups=3))).relu()

    return f, (
        weight(16, 240, 28, 28),
        weight(3, 20, 80, fan_in=80),
        weight(60, 3, 3, fan_in=9),
        weight(3, 80, 20, fan_in=20),
    )


# Memory-bound functions on views. Forward only; some write to an input.


@workload("views")
def encode_boxes() -> Workload:
    def f(anchor: Tensor, truth: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        size = anchor[:, 2:] - anchor[:, :2]
        shift = (truth[:, :2] + truth[:, 2:] - anchor[:, :2] - anchor[:, 2:]) * 0.5 / size
        out = torch.cat([shift, ((truth[:, 2:] - truth[:, :2]) / size).log()], 1)
        return out.sub_(mean).div_(std)

    return f, (boxes(3000), boxes(3000), torch.randn(4), torch.rand(4) + 0.5)


@workload("views")
def decode_boxes() -> Workload:
    def f(anchor: Tensor, delta: Tensor) -> Tensor:
        w, h = anchor[:, 2:3] - anchor[:, 0:1], anchor[:, 3:4] - anchor[:, 1:2]
        cx = anchor[:, 0:1] + w * (0.5 + delta[:, 0::4])
        cy = anchor[:, 1:2] + h * (0.5 + delta[:, 1::4])
        half_w = 0.5 * w * delta[:, 2::4].clamp(-4.135, 4.135).exp()
        half_h = 0.5 * h * delta[:, 3::4].clamp(-4.135, 4.135).exp()
        out = torch.zeros_like(delta)
        out[:, 0::4], out[:, 1::4] = cx - half_w, cy - half_h
        out[:, 2::4], out[:, 3::4] = cx + half_w, cy + half_h
        out[:, 0::2].clamp_(0, 1333)
        out[:, 1::2].clamp_(0, 800)
        return out

    return f, (boxes(1000), torch.randn(1000, 320))


@workload("views")
def decode_distances() -> Workload:
    def f(prior: Tensor, distance: Tensor) -> Tensor:
        d = distance * 4
        d[:, :2] *= (prior[:, 3] - prior[:, 1])[:, None]
        d[:, 2:] *= (prior[:, 2] - prior[:, 0])[:, None]
        cx, cy = (prior[:, 0] + prior[:, 2]) / 2, (prior[:, 1] + prior[:, 3]) / 2
        return torch.stack([cx - d[:, 2], cy - d[:, 0], cx + d[:, 3], cy + d[:, 1]], 1)

    return f, (boxes(5000), torch.rand(5000, 4))


@workload("views")
def box_overlaps() -> Workload:
    def f(a: Tensor, b: Tensor) -> Tensor:
        extent = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
        extent.clamp_(min=0)
        common = extent[..., 0] * extent[..., 1]
        area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
        area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
        return common / (area_a[:, None] + area_b - common).clamp(min=1e-6)

    return f, (boxes(100), boxes(4000))


@workload("views")
def decode_grid() -> Workload:
    def f(raw: Tensor, grid: Tensor, anchor: Tensor) -> Tensor:
        y = raw.view(3, 85, 40, 40).permute(0, 2, 3, 1).sigmoid()
        y[..., :2] = (y[..., :2] * 2 - 0.5 + grid) * 16
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * anchor[:, None, None]
        y[..., 5:] *= y[..., 4:5]
        return y.reshape(-1, 85)

    return f, (torch.randn(255, 40, 40), torch.rand(40, 40, 2) * 40, torch.rand(3, 2) * 100)


@workload("views")
def rotate_into_cache() -> Workload:
    def f(cache: Tensor, k: Tensor, angle: Tensor) -> Tensor:
        slot = cache[:, 512:528]
        cos, sin = angle.cos(), angle.sin()
        slot[..., 0::2] = k[..., 0::2] * cos - k[..., 1::2] * sin
        slot[..., 1::2] = k[..., 0::2] * sin + k[..., 1::2] * cos
        return slot.sum(2)

    return f, (torch.randn(32, 2048, 128), torch.randn(32, 16, 128), torch.randn(16, 64))


@workload("views")
def red_black_sweep() -> Workload:
    def f(u: Tensor) -> Tensor:
        for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
            u[i:-1:2, j:-1:2] = 0.25 * (
                u[i - 1 : -2 : 2, j:-1:2] + u[i + 1 :: 2, j:-1:2] + u[i:-1:2, j - 1 : -2 : 2] + u[i:-1:2, j + 1 :: 2]
            )
        return u[1].sum()

    return f, (torch.rand(514, 514),)


# Library operators, where the peers run hand-tuned kernels. Forward only.


@workload("kernels")
def matmul() -> Workload:
    return (lambda a, b: a @ b), (torch.randn(1024, 1024), torch.randn(1024, 1024))


@workload("kernels")
def matmul_odd() -> Workload:
    return (lambda a, b: a @ b), (torch.randn(517, 763), torch.randn(763, 389))


@workload("kernels")
def linear_gelu() -> Workload:
    def f(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(F.linear(x, w, bias))

    return f, (torch.randn(128, 768), torch.randn(3072, 768) / 28, torch.randn(3072))


@workload("kernels")
def matvec() -> Workload:
    return (lambda a, x: a @ x), (torch.randn(4096, 4096), torch.randn(4096))


@workload("kernels")
def conv3x3() -> Workload:
    def f(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(x, w, padding=1).relu()

    return f, (torch.randn(8, 128, 28, 28), torch.randn(128, 128, 3, 3) / 34)


@workload("kernels")
def depthwise() -> Workload:
    def f(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(x, w[:, None], padding=1, groups=144)

    return f, (torch.randn(4, 144, 56, 56), torch.randn(144, 3, 3))


@workload("kernels")
def row_softmax() -> Workload:
    return (lambda x: x.softmax(1)), (torch.randn(1024, 1000),)


@workload("kernels")
def add_layer_norm() -> Workload:
    def f(x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x + skip, (768,), gain, bias)

    return f, (torch.randn(1024, 768), torch.randn(1024, 768), torch.randn(768), torch.randn(768))


@workload("kernels")
def attention() -> Workload:
    return F.scaled_dot_product_attention, tuple(torch.randn(1, 12, 512, 64) for _ in range(3))


# Whole models with random weights: inference at batch 1, then training steps.


def vision(name: str, size: int = 224, batch: int = 1, train: bool = False, **options: Any) -> Workload:
    import torchvision

    model = getattr(torchvision.models, name)(**options)
    with torch.no_grad():  # Gives batch normalisation realistic running statistics.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        model(torch.randn(4, 3, size, size))
    return model.train(train).requires_grad_(train), (torch.randn(batch, 3, size, size),)


def encoder(layers: int, batch: int, train: bool) -> Workload:
    def layer() -> torch.nn.Module:
        return torch.nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True)

    model = torch.nn.Sequential(*(layer() for _ in range(layers)))
    return model.train(train).requires_grad_(train), (torch.randn(batch, 128, 768),)


@workload("inference")
def resnet50() -> Workload:
    return vision("resnet50")


@workload("inference")
def mobilenet_v2() -> Workload:
    return vision("mobilenet_v2")


@workload("inference")
def shufflenet_v2() -> Workload:
    return vision("shufflenet_v2_x1_0")


@workload("inference")
def vgg16() -> Workload:
    return vision("vgg16")


@workload("inference")
def inception_v3() -> Workload:
    return vision("inception_v3", 299, aux_logits=False, init_weights=False)


@workload("inference")
def bert_base() -> Workload:
    return encoder(12, 1, train=False)


@workload("training")
def resnet18_step() -> Workload:
    return vision("resnet18", 64, 32, train=True, num_classes=10)


@workload("training")
def mobilenet_v2_step() -> Workload:
    return vision("mobilenet_v2", 96, 16, train=True, num_classes=10, dropout=0.0)


@workload("training")
def bert_step() -> Workload:
    return encoder(2, 4, train=True)
