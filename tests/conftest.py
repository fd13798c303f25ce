"""What every test shares: a kernel cache of the run's own, and repeatable property tests."""

import os
import tempfile

from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--on", metavar="TARGET", help="run the tests that take a `target` on this one alone")


def pytest_generate_tests(metafunc):
    """A test that takes a `target` runs on the interpreter, and then as code for this machine."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in str(mark.args[0]) for mark in marks):
        chosen = metafunc.config.getoption("on")
        targets = {f"on-{chosen}": chosen} if chosen else {"reference": "reference", "compiled": None}
        metafunc.parametrize("target", targets.values(), ids=targets)


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="einloom-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("EINLOOM_CACHE", f"{folder.name}/cache")  # Set it yourself to keep kernels between runs.
    os.environ["EINLOOM_DB"] = f"{folder.name}/tuning.db"
    os.environ.pop("EINLOOM_DUMP", None)
