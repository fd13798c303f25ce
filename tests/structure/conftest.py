import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", params=[("avx2", 2), ("avx512", 16)], ids="{0[0]}x{0[1]}".format)
def machine(request, tmp_path_factory):
    """A target file that leaves nothing to this machine, so that plans are the same wherever the tests run."""
    name, threads = request.param
    text = (ROOT / f"library/targets/{name}.target").read_text()
    path = tmp_path_factory.mktemp("machine") / f"{name}.target"
    path.write_text(re.sub(r"host_cache = \d\n", "", text).replace("count = host", f"count = {threads}"))
    return path
