"""What every test shares: a kernel cache of the run's own, and repeatable property tests."""

import os
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="einloom-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("EINLOOM_CACHE", f"{folder.name}/cache")  # Set it yourself to keep kernels between runs.
    os.environ["EINLOOM_DB"] = f"{folder.name}/tuning.db"
    os.environ.pop("EINLOOM_DUMP", None)


@pytest.fixture(params=["reference", None], ids=["reference", "compiled"])
def target(request):
    """Runs a test on the interpreter, and then as code for this machine."""
    return request.param
