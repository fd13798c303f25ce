"""The examples that are whole programs: their networks against PyTorch, and that they learn."""

import os
import shlex
import subprocess
from pathlib import Path

import capsule_digits
import detector
import gpt
import mixed_precision
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytorch_judge import assert_matches

import einloom

ROOT = Path(__file__).parents[2]


def capsule_scores(weights, images):
    def capsule_layer(x, w):
        squashed = x / (1 + x.square().sum((-2, -1), keepdim=True)).sqrt()
        patches = squashed.unfold(2, w.shape[2], 1).unfold(3, w.shape[3], 1)
        return torch.einsum("bcpqimrs,kcrsmj->bkpqij", patches, w)

    features = F.conv2d(images[:, None], weights["features"], weights["bias"], padding=1).relu()
    primary = F.conv2d(features, weights["primary"], stride=2, padding=1)
    poses = primary.unflatten(1, (-1, 4, 4)).permute(0, 1, 4, 5, 2, 3)
    digits = capsule_layer(capsule_layer(poses, weights["parts"]), weights["digits"])
    return 4 * (digits.flatten(2).square().sum(2) + 1e-6).sqrt()


def test_capsule_network():
    weights = {
        name: torch.from_numpy(w) for name, w in capsule_digits.initial_weights(np.random.default_rng(0)).items()
    }
    network = einloom.load(capsule_digits.__file__.replace(".py", ".ein"))
    assert_matches(network.scores, capsule_scores, weights, torch.rand(3, 8, 8), rtol=1e-3, atol=1e-4)


def test_capsule_network_learns_the_digits():
    assert capsule_digits.train() >= 0.97


def gpt_logits(weights, tokens):
    def normalize(x):
        return F.rms_norm(x, x.shape[-1:], eps=1e-5)

    def rotate(x):
        length, width = x.shape[-2:]
        angle = torch.arange(length)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
        return torch.view_as_real(torch.complex(x[..., 0::2], x[..., 1::2]) * (1j * angle).exp()).flatten(-2)

    x = weights["embedding"][tokens]
    for block in weights["blocks"]:
        q, k, v = torch.einsum("bte,enhd->nbhtd", normalize(x), block["qkv"])
        heads = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + torch.einsum("bhtd,hde->bte", heads, block["out"])
        x = x + F.gelu(normalize(x) @ block["expand"]) @ block["contract"]
    return normalize(x) @ weights["embedding"].T


@pytest.fixture
def gpt_weights():
    return gpt.make_weights(lambda *shape: torch.randn(shape) / 10)


def test_gpt(gpt_weights):
    assert_matches(gpt.model.logits, gpt_logits, gpt_weights, torch.randint(128, (2, 9)), rtol=1e-3, atol=2e-3)


def test_gpt_loss_falls_on_real_text():
    _, losses = gpt.train(80, np.random.default_rng(0))
    assert losses[0] > 4.5
    assert np.mean(losses[-10:]) < 2.8


def test_decoding_compiles_once_and_reads_no_further_than_its_position(gpt_weights):
    tokens, compiled = torch.randint(128, (12, 2)), []
    cache = torch.full((gpt.DEPTH, 2, 2, gpt.HEADS, 16, gpt.WIDTH // gpt.HEADS), torch.nan)
    for position, wanted in enumerate(gpt_logits(gpt_weights, tokens.T).unbind(1)):
        got = gpt.model.decode(gpt_weights, cache, tokens[position], position)
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
        compiled.append(einloom.stats()["kernels_compiled"])
    assert compiled[-1] == compiled[0]


def test_detector():
    outputs = detector.random_outputs(count=3000, classes=80)
    assert 20 < len(detector.with_pytorch(*outputs)[0]) < 300
    assert_matches(detector.with_einloom, detector.with_pytorch, *outputs, rtol=1e-4, atol=1e-3)


def test_mixed_precision_trains_as_well_as_f32():
    full, *halves = (mixed_precision.train(dtype) for dtype in (torch.float32, torch.bfloat16, torch.float16))
    assert full >= 0.95
    assert min(halves) >= full - 0.015


@pytest.mark.parametrize(("scale", "overflows"), [(2.0**8, False), (2.0**30, True)])
def test_loss_scaling_keeps_the_gradient_or_skips_the_step(scale, overflows):
    w, bias, images, labels = torch.randn(5, 8), torch.randn(5), torch.randn(6, 8).half(), torch.randint(5, (6,))
    gradient = torch.func.grad(lambda w: F.cross_entropy(F.linear(images.float(), w, bias), labels))(w)
    wanted, state = w.clone() if overflows else w - gradient, torch.tensor([scale])
    mixed_precision.network.scaled_train_step([(w, bias)], images, labels, 1.0, state)
    torch.testing.assert_close(w, wanted, rtol=0, atol=5e-3)
    assert state == scale / 2 if overflows else state > scale


def test_c_program_trains(tmp_path):
    built = Path(einloom.__file__).parents[2]
    compiler = [*shlex.split(os.environ.get("CC", "cc")), "-Wall", "-Wextra", "-Werror", "-I", ROOT / "include"]
    linking = ["-L", built, "-leinloom", f"-Wl,-rpath,{built}"]
    subprocess.run([*compiler, ROOT / "examples/train.c", "-o", tmp_path / "train", *linking], check=True)
    losses = [float(line.split()[-1]) for line in subprocess.check_output(tmp_path / "train", text=True).splitlines()]
    assert losses[-1] < losses[0] / 200
