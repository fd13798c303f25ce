"""Real architectures in strict mode. The small ones run by default; whole and pretrained ones with `-m models`."""

import copy
import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eager_judge import compiled, observe
from torch import nn
from torch.utils._pytree import tree_leaves
from torchvision import models

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.


def without_randomness(model):
    for layer in model.modules():
        if isinstance(layer, nn.Dropout) or type(layer).__name__ == "StochasticDepth":
            layer.p = 0.0
    return model


def check_model(model, inputs, target=None):
    """Deep networks amplify rounding, so errors are taken from float64, and may be ten times eager PyTorch's."""

    def run(wrap, dtype):
        twin = without_randomness(copy.deepcopy(model)).to(dtype)
        given = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        seen = observe(wrap(twin), given, list(twin.state_dict(keep_vars=True).values()))
        return [seen["outputs"], seen["inputs"], seen["gradients"]]

    def worst_error(got, exact):
        floor = 1e-4 * max(y.double().norm() for y in exact)  # Some gradients are zero but for rounding.
        errors = [(x - y).double().norm() / max(y.double().norm(), floor) for x, y in zip(got, exact, strict=True)]
        return torch.stack(errors).max().item()

    exact, eager = run(lambda twin: twin, torch.float64), run(lambda twin: twin, torch.float32)
    ours = run(lambda twin: compiled(twin, target), torch.float32)
    for got, rounded, wanted in zip(ours, eager, exact, strict=True):
        assert worst_error(got, wanted) <= max(1e-3, 10 * worst_error(rounded, wanted))


def vision_transformer(**sizes):
    model = models.VisionTransformer(**sizes)
    nn.init.normal_(model.heads.head.weight)  # It starts as zeros, which would hide every other gradient.
    return model


def resnet():
    model = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=5)
    model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(128, 5)
    return model


def vgg():
    model = models.VGG(models.vgg.make_layers([4, "M", 8, 8, "M"]), init_weights=False)
    model.classifier = nn.Sequential(nn.Linear(8 * 7 * 7, 6), nn.ReLU(True), nn.Dropout(), nn.Linear(6, 5))
    return model


def inception():
    blocks = models.inception
    return nn.Sequential(blocks.BasicConv2d(3, 4, kernel_size=3, stride=4), blocks.InceptionC(4, 2))


def efficientnet():
    blocks = [models.efficientnet.MBConvConfig(*row, 8, 8, 1) for row in [(2, 5, 2), (1, 3, 1)]]
    return models.EfficientNet(blocks, 0.2, num_classes=5, last_channel=16)


SMALL = {
    "resnet": resnet,
    "vgg": vgg,
    "mobilenet": lambda: models.MobileNetV2(5, 0.25, [[1, 16, 1, 1], [2, 24, 2, 2]]).features[:-1],
    "shufflenet": lambda: models.ShuffleNetV2([2, 1, 1], [4, 8, 8, 8, 8], num_classes=5),
    "inception": inception,
    "efficientnet": efficientnet,
    "vit": lambda: vision_transformer(image_size=32, patch_size=16, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8),
}

WHOLE = {
    "resnet18": (models.resnet18, 64),
    "vgg11": (lambda: models.vgg11().features, 32),
    "mobilenet_v2": (models.mobilenet_v2, 64),
    "mobilenet_v3_small": (models.mobilenet_v3_small, 64),
    "shufflenet_v2": (models.shufflenet_v2_x0_5, 64),
    "inception_v3": (lambda: models.inception_v3(aux_logits=False, init_weights=False), 107),
    "efficientnet_b0": (models.efficientnet_b0, 64),
    "vit": (
        lambda: vision_transformer(
            image_size=64, patch_size=16, num_layers=12, num_heads=3, hidden_dim=192, mlp_dim=768
        ),
        64,
    ),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_vision_model(name):
    check_model(SMALL[name](), [torch.randn(4, 3, 32, 32)])


@pytest.mark.models
@pytest.mark.parametrize("name", WHOLE)
def test_whole_vision_model(name):
    make, size = WHOLE[name]
    check_model(make(), [torch.randn(4, 3, size, size)])


@pytest.mark.models
@pytest.mark.parametrize("name", ["convnext_atto", "regnety_002", "poolformer_s12", "mobilevit_xxs", "mixer_s32_224"])
def test_timm_model(name):
    sizes = {"img_size": 64} if "mixer" in name else {}
    model = pytest.importorskip("timm").create_model(name, num_classes=5, **sizes)
    nn.init.normal_(model.get_classifier().weight)
    check_model(model, [torch.randn(4, 3, 64, 64)])


class TextModel(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        result = self.model(input_ids=ids, attention_mask=mask, labels=ids)
        return result.loss, result.logits


def padded_tokens():
    return [torch.randint(1, 50, (2, 7)), (torch.arange(7) < torch.tensor([[7], [5]])).long()]


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5"])
def test_small_text_model(name):
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    if name == "bert":
        config = transformers.BertConfig(**sizes, intermediate_size=16, attention_probs_dropout_prob=0)
        model = transformers.BertForMaskedLM(config)
    elif name == "llama":
        config = transformers.LlamaConfig(**sizes, intermediate_size=16, num_key_value_heads=1, use_cache=False)
        model = transformers.LlamaForCausalLM(config)
    elif name == "t5":
        sizes = {"vocab_size": 50, "d_model": 8, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0, use_cache=False)
        model = transformers.T5ForConditionalGeneration(config)
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    check_model(TextModel(model), padded_tokens())


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_encoder_layer_and_attention(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding, average_attn_weights=norm_first)
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, torch.ones(5, 5).triu(1).bool()), attended

    with torch.no_grad():
        torch.testing.assert_close(tree_leaves(compiled(function)(x)), tree_leaves(function(x)), rtol=1e-4, atol=1e-5)


@pytest.mark.models
def test_pretrained_resnet():
    timm = pytest.importorskip("timm")
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    check_model(model.eval(), [torch.randn(1, 3, 224, 224)])


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "kind"),
    [("distilbert/distilbert-base-uncased", "AutoModelForMaskedLM"), ("distilbert/distilgpt2", "AutoModelForCausalLM")],
)
def test_pretrained_text_model(name, kind):
    import transformers

    check_model(TextModel(getattr(transformers, kind).from_pretrained(name)).eval(), padded_tokens())


def read_fashion_mnist(name, header, size):
    with gzip.open(FASHION_MNIST / name) as file:
        return torch.tensor(np.frombuffer(file.read(header + size), np.uint8, offset=header))


@pytest.mark.models
@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_resnet18_follows_the_eager_loss_curve():
    steps, batch = 50, 32
    images = read_fashion_mnist("train-images-idx3-ubyte.gz", 16, steps * batch * 28 * 28) / 255
    images = images.view(steps, batch, 1, 28, 28).expand(-1, -1, 3, -1, -1).contiguous()
    labels = read_fashion_mnist("train-labels-idx1-ubyte.gz", 8, steps * batch).long().view(steps, batch)

    def losses(wrap):
        torch.manual_seed(0)
        model = models.resnet18(num_classes=10)
        run, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.002, momentum=0.9)
        for x, target in zip(images, labels, strict=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(run(x), target)
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours, eager = (torch.tensor(list(losses(wrap))) for wrap in (lambda m: compiled(m, None), lambda m: m))
    print(torch.stack([ours, eager], 1))
    # Rounding differences grow with each step, so later losses are compared ten at a time.
    torch.testing.assert_close(ours[:3], eager[:3], rtol=1e-2, atol=0)
    torch.testing.assert_close(ours.view(-1, 10).mean(1), eager.view(-1, 10).mean(1), rtol=0.1, atol=0)
    assert ours[-10:].mean() < ours[0] / 2
