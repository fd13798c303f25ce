"""Finds the inputs that eager PyTorch would save for the backward pass. The caller may write to any other before it.

Dynamo has run the graph on fake tensors with autograd on, so its example values lead to eager PyTorch's nodes.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .steps import leaves


def unsaved_inputs(graph: GraphModule) -> set[Node]:
    saved = {_storage(x) for node in _autograd_nodes(graph) for x in _saved_by(node)}
    examples = {node: node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")}
    return {node for node, x in examples.items() if isinstance(x, Tensor) and _storage(x) not in saved}


def _storage(x: Tensor) -> int | None:
    return x.untyped_storage()._cdata if x.layout == torch.strided else None


def _autograd_nodes(graph: GraphModule) -> set[Any]:
    nodes = [node for module in graph.modules() if isinstance(module, GraphModule) for node in module.graph.nodes]
    examples = leaves([node.meta.get("example_value") for node in nodes])
    # A view's own node saves nothing, and asking for it after a write to the base can raise.
    pending = [(x if x._base is None else x._base).grad_fn for x in examples if isinstance(x, Tensor)]
    found = set()
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return found


def _saved_by(node: Any) -> Iterator[Tensor]:
    kind: Any = type(node)
    for saved in leaves([getattr(node, name) for name in _saving_attributes(kind)]):
        if saved is not None and isinstance(saved.data, Tensor):
            yield saved.data


@functools.cache
def _saving_attributes(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
