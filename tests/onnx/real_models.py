"""Compares whole models with ONNX Runtime. It takes minutes, and so is not part of the test suite.

    real_models.py [NAME ...]

A name is one of the benchmark's `inference` suite, `detector` or `minilm`. The last downloads its model, and needs the
packages huggingface_hub and tokenizers.
"""

import sys
import tempfile
from pathlib import Path

import numpy
import onnxruntime
import torch
from torchvision.models.detection import retinanet_resnet50_fpn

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
    for name in sys.argv[1:] or [*SUITES["inference"], "detector", "minilm"]:
        for variant, error in check_minilm() if name == "minilm" else check_exported(name):
            print(f"{name} {variant}: relative error {error:.1e}", flush=True)
            all_match &= error < TOLERANCE
    sys.exit(not all_match)


if __name__ == "__main__":
    main()
