"""A pytest plugin that saves, in the folder CUDA_SOURCES, the CUDA code of every call that the tests make."""

import hashlib
import os
from pathlib import Path

import einloom

plain_call = einloom.Function.__call__


def call(function, /, *args, **kwargs):
    results = plain_call(function, *args, **kwargs)
    source = function.on("cuda").source(*args, **kwargs)
    Path(os.environ["CUDA_SOURCES"], hashlib.sha1(source.encode()).hexdigest()).write_text(source)
    return results


einloom.Function.__call__ = call
