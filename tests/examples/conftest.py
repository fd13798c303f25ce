import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "examples"), str(ROOT / "tests/library")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
