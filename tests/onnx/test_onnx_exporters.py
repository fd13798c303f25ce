"""A small model of each kind, through both of PyTorch's exporters. real_models.py has the large ones."""

import onnx
import pytest
import torch
from onnx_judge import assert_matches_onnx_runtime, floats
from torch import nn
from torch.nn import functional


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.recurrent = nn.LSTM(8, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        features = functional.interpolate(functional.pad(self.stem(x), (1, 0, 0, 1)), scale_factor=2.0)
        tokens = self.encoder(functional.avg_pool2d(features, 3).flatten(2).transpose(1, 2))
        return tokens.mean(1).softmax(-1), self.recurrent(tokens)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["TorchScript", "Dynamo"])
def test_exported(dynamo, tmp_path):
    torch.manual_seed(0)
    x, path = floats(2, 3, 8, 8), tmp_path / "model.onnx"
    torch.onnx.export(Mixed().eval(), (torch.from_numpy(x),), path, input_names=["x"], dynamo=dynamo, verbose=False)
    assert_matches_onnx_runtime(onnx.load(path), {"x": x}, target=None if dynamo else "reference")
