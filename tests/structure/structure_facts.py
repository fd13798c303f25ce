"""What can be said about a call without running it, from its explanation and its generated code."""

import re

from torch.utils._pytree import tree_leaves


def size_of(tensors):
    return sum(getattr(tensor, "nbytes", 0) for tensor in tree_leaves(tensors))


def facts_of(function, arguments):
    plan = function.explain(*arguments)
    code = re.sub(r"/\*.*?\*/", "", function.source(*arguments).partition("#define KERNEL")[2])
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
        # The generated code.
        "vectorized": all("vectorize(" in kernel.schedule for kernel in plan.kernels),
        "vector_loops": [loop for kernel in plan.kernels for loop in re.findall(r"vectorize\((\w+)", kernel.schedule)],
        "shuffles": code.count("__builtin_shufflevector"),
        "prefetched": set(re.findall(r"ahead_\d+ = \(const char \*\)\((\w+)_\d+ ", code)),
        "single_accesses": len(re.findall(r"\b(?!buffers|integers)\w+\[|READ_WITHIN", code)),
        "scalar_arithmetic": len(re.findall(r"\b(fma|exp|log|tanh|erf|sin|cos)_f32\(", code)),
        "calls": lambda name: bool(re.search(rf"\b{name}_v?f32\(", code)),
    }
