"""Forks, locked databases and Ctrl-C. Each test would wait for ever, or for minutes, if it failed."""

import os
import signal
import sqlite3
import subprocess
import threading
import time

import numpy as np
import pytest
import torch
from schedule_support import COMMAND

import einloom

TEXT = """
def square(x):
    return x @ x

def settle(x, n):
    h = x
    for t in range(n):
        h = tanh(h @ x)
    return h
"""
X = np.ones((8, 8), np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def succeeds_in_a_child(work):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_a_child_forked_during_a_compile(tmp_path, monkeypatch):
    """The first compiler waits until the child has finished."""
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\ncd "${0%/*}"\nmkdir held && until [ -e free ]; do sleep 0.05; done\nexec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("EINLOOM_CODE", "c")
    square = einloom.compile(TEXT).square
    thread = threading.Thread(target=square, args=(X,))
    thread.start()
    try:
        while thread.is_alive() and not (tmp_path / "held").exists():
            time.sleep(0.01)
        assert thread.is_alive() and succeeds_in_a_child(lambda: (square(X) == 8).all())
    finally:
        (tmp_path / "free").touch()
        thread.join()


def test_children_forked_during_a_search():
    ops = einloom.compile(TEXT)
    ops.square(X)
    tuning = ops.square.tune(X, seconds=60, background=0.5)

    def work():
        return (ops.square(X) == 8).all() and ops.square.explain(X[:4, :4]).kernels and repr(tuning) and tuning.wait()

    try:
        assert all(succeeds_in_a_child(work) for _ in range(10))
    finally:
        tuning.stop()


def test_a_locked_database_is_passed_over_or_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_DB", str(tmp_path / "tuning.db"))
    holder = sqlite3.connect(tmp_path / "tuning.db", isolation_level=None)
    holder.execute("begin exclusive")
    (tmp_path / "ops.ein").write_text(TEXT)
    listing = subprocess.Popen([COMMAND, "db"], stderr=subprocess.PIPE, text=True)
    subprocess.run([COMMAND, "explain", f"{tmp_path}/ops.ein:square", "x=f32[8,8]"], check=True, timeout=25)
    assert "keeps it locked" in listing.communicate(timeout=25)[1]
    holder.close()


@pytest.fixture
def interrupt():
    """Makes a timer's signal call a handler every few milliseconds of work."""

    def start(handler):
        signal.signal(signal.SIGVTALRM, lambda *_: handler())
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, signal.SIG_IGN)


def test_a_signal_stops_a_long_loop(interrupt, target):
    ops, seen = einloom.compile(TEXT, target=target), []
    x = torch.ones(8, 8)
    wanted = ops.settle(x, 2)

    def handler():
        seen.append(ops.settle(x, 2))
        if len(seen) == 3:
            raise KeyboardInterrupt

    interrupt(handler)
    with pytest.raises(KeyboardInterrupt):
        ops.settle(x, 2**40)
    assert all(torch.equal(y, wanted) for y in [*seen, ops.settle(x, 2)])
