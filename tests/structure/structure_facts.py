"""What can be said about a call without running it, from its explanation."""

import re

from torch.utils._pytree import tree_leaves


def size_of(tensors):
    return sum(getattr(tensor, "nbytes", 0) for tensor in tree_leaves(tensors))


def count_of(codes, names, is_wanted=lambda _: True):
    return sum(x.occurrences for code in codes for x in code.instructions if x.name in names and is_wanted(x))


def facts_of(function, arguments):
    plan = function.explain(*arguments)
    codes = [kernel.code for kernel in plan.kernels if kernel.code]
    forward, backward = ([k for k in plan.kernels if k.phase == phase] for phase in ("forward", "backward"))
    in_loops = [kernel for kernel in plan.kernels if kernel.loop_depth]
    return {
        # Numbers of kernels.
        "kernels": len(plan.kernels),
        "forward": len(forward),
        "backward": len(backward),
        "in_loops": len(in_loops),
        "threaded": sum(kernel.threaded for kernel in plan.kernels),
        "packs_in_loops": sum("compute(" in kernel.schedule for kernel in in_loops),
        # Bytes.
        "inputs": size_of(arguments),
        "workspace": plan.workspace_bytes,
        "saved": plan.saved_bytes,
        "traffic": sum(kernel.bytes for kernel in plan.kernels),
        # Arithmetic. A kernel in a loop counts once.
        "operations": sum(kernel.operations for kernel in plan.kernels),
        "forward_operations": sum(kernel.operations for kernel in forward),
        "backward_operations": sum(kernel.operations for kernel in backward),
        "operations_in_loops": sum(kernel.operations for kernel in in_loops),
        # Statements: those that keep a write from being in place, and those computed in a loop.
        "blocked_by": [write.reader and write.reader.text for write in plan.writes if not write.in_place],
        "in_loop": lambda text: any(text in s.text for kernel in in_loops for s in kernel.statements),
        # The schedules and the vector IR.
        "vectorized": all("vectorize(" in kernel.schedule for kernel in plan.kernels),
        "vector_loops": [loop for kernel in plan.kernels for loop in re.findall(r"vectorize\((\w+)", kernel.schedule)],
        "shuffles": count_of(codes, {"shuffle"}),
        "prefetched": {name for code in codes for name in code.prefetched},
        "single_accesses": count_of(codes, {"load", "store"}, lambda x: x.lanes == 1),
        "masked_accesses": count_of(codes, {"load", "store"}, lambda x: x.lanes > 1 and x.masked),
        "gathers": count_of(codes, {"gather"}),
        "scalar_arithmetic": count_of(codes, {"fma", "call"}, lambda x: x.lanes == 1),
        "library_calls": count_of(codes, {"call"}),
        "calls": lambda name: any(name in code.functions for code in codes),
    }
