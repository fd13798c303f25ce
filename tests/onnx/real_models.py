"""Compares whole models with ONNX Runtime. It takes minutes, and so is not part of the test suite.

    real_models.py [NAME ...]

A name is one of the benchmark's `inference` suite, `detector`, `ssdlite`, `minilm` or `kokoro`. The last two download
their models, and need the packages huggingface_hub and tokenizers.
"""

import sys
import tempfile
from pathlib import Path

import numpy
import onnx
import onnxruntime
import torch
from torchvision.models.detection import retinanet_resnet50_fpn, ssdlite320_mobilenet_v3_large

import einloom

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from workloads import SUITES

TOLERANCE = 1e-3
SENTENCES = [
    ["Hello."],
    ["A compiler turns index expressions into loops."],
    ["The cat sat on the mat.", "A kitten was resting on the rug by the door, in the sun.", "Prices fell."],
    ["It was late when the train finally pulled in, and nobody was waiting on the platform. " * 5],
]


class Detector(torch.nn.Module):
    """RetinaNet's backbone, feature pyramid and head."""

    def __init__(self):
        super().__init__()
        whole = retinanet_resnet50_fpn(weights=None, weights_backbone=None, num_classes=20)
        self.backbone, self.head = whole.backbone, whole.head

    def forward(self, images):
        return tuple(self.head(list(self.backbone(images).values())).values())


def errors(path, feeds):
    ours, theirs = einloom.onnx.InferenceSession(path), onnxruntime.InferenceSession(path)
    for feed in feeds:
        pairs = zip(ours.run(None, feed), theirs.run(None, feed), strict=True)
        yield numpy.max([numpy.linalg.norm(got - wanted) / numpy.linalg.norm(wanted) for got, wanted in pairs])


def check_exported(name):
    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)
    model, (x,) = (
        (Detector().eval(), [torch.randn(1, 3, 160, 224)]) if name == "detector" else SUITES["inference"][name]()
    )
    for exporter, options in [("TorchScript", {"dynamo": False, "opset_version": 17}), ("Dynamo", {"dynamo": True})]:
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/model.onnx"
            torch.onnx.export(model, (x,), path, input_names=["x"], verbose=False, **options)
            yield exporter, *errors(path, [{"x": x.numpy()}])


def check_ssdlite():
    """With its thresholds, top-k and suppression. Batch normalisation gets real statistics, or all scores would tie."""
    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=3, score_thresh=0.4)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.head(list(model.backbone(2 * torch.rand(4, 3, 320, 320) - 1).values()))
    model.detections_per_img = 20
    images = torch.rand(3, 3, 320, 320)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(model.eval(), (images[:1],), path, input_names=["x"], dynamo=False, opset_version=17)
        yield from enumerate(errors(path, [{"x": image[None].numpy()} for image in images]))


def check_kokoro():
    """The vocoder takes the phases of Fourier terms that are mostly rounding error, so the waveform differs even
    between ONNX Runtime's levels of optimisation. Both sides are therefore given ONNX Runtime's Fourier terms."""
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    random = numpy.random.default_rng(0)
    feed = {
        "input_ids": numpy.array([[0, *random.integers(43, 120, 6), 0]]),
        "style": 0.1 * random.standard_normal((1, 256), "float32"),
        "speed": numpy.float32([1]),
    }
    (transform,) = [node for node in model.graph.node if node.op_type == "STFT"]
    terms = onnx.helper.make_tensor_value_info(transform.output[0], onnx.TensorProto.FLOAT, [1, "frames", 11, 2])
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        model.graph.output.append(terms)
        onnx.save(model, path)
        (feed[terms.name],) = onnxruntime.InferenceSession(path).run([terms.name], feed)
        model.graph.input.append(model.graph.output.pop())
        model.graph.node.remove(transform)
        onnx.save(model, path)
        yield "waveform", *errors(path, [feed])


def check_minilm():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = [
        {key: numpy.array([getattr(row, field) for row in batch]) for key, field in fields.items()}
        for batch in map(tokenizer.encode_batch, SENTENCES)
    ]
    return zip(
        [feed["input_ids"].shape for feed in feeds],
        errors(hf_hub_download(name, "onnx/model.onnx"), feeds),
        strict=True,
    )


def main():
    all_match = True
    checks = {"ssdlite": check_ssdlite, "minilm": check_minilm, "kokoro": check_kokoro}
    for name in sys.argv[1:] or [*SUITES["inference"], "detector", *checks]:
        for variant, error in checks[name]() if name in checks else check_exported(name):
            print(f"{name} {variant}: relative error {error:.1e}", flush=True)
            all_match &= error < TOLERANCE
    sys.exit(not all_match)


if __name__ == "__main__":
    main()
