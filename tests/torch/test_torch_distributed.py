"""Two ranks on loopback, sharing one empty cache, against one process on the whole batch."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "distributed.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("flags", [[], ["--eager"], ["--target=simulator"]], ids=["compiled", "eager", "adapter"])
def test_two_ranks_match_one_process(flags, tmp_path, monkeypatch):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = {"EINLOOM_CACHE": f"{tmp_path}/cache", "EINLOOM_DUMP": f"{tmp_path}/dump", "GLOO_SOCKET_IFNAME": "lo"}
    command = [*launcher, f"--master-port={free_port()}", EXAMPLE, "--steps=5", f"--save={tmp_path}/two.pt", *flags]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=300)
    if not flags:
        assert len(list(tmp_path.glob("dump/graph_*.ein"))) > 1, "each gradient bucket has its own graph"

    monkeypatch.setattr(sys, "argv", [EXAMPLE, "--steps=5", f"--save={tmp_path}/one.pt", "--eager"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    torch.testing.assert_close(torch.load(tmp_path / "two.pt"), torch.load(tmp_path / "one.pt"))
