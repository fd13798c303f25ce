import json
import os
import subprocess
from pathlib import Path

import pytest

import einloom

COMMAND = str(Path(einloom.__file__).parents[2] / "einloom")


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_DB", str(tmp_path / "my records.db"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my records.db"


@pytest.fixture
def command():
    def run(*words, status=0, **environment):
        done = subprocess.run([COMMAND, *words, "--json"], env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    run.path = COMMAND
    return run
