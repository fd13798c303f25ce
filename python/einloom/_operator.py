"""The operator einloom::call, which stands for a call in a traced graph. Its strings are those of a Pure."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._pure import Pure
from ._sites import bind


@torch.library.custom_op("einloom::call", mutates_args=())
def _call(callee: str, text: str, numbers: str, tensors: list[Tensor]) -> list[Tensor]:
    return list(Pure(callee, text, numbers).run(tensors))


@_call.register_fake
def _call_fake(callee: str, text: str, numbers: str, tensors: list[Tensor]) -> list[Tensor]:
    pure = Pure(callee, text, numbers)
    return bind(pure.function(), pure.arguments(tensors), {})[0].empty_results()


def call(pure: Pure, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    results: list[Tensor] = _call(pure.callee, pure.text, pure.numbers, list(tensors))
    return results


def gradients(
    run: Callable[[Pure, Sequence[Tensor]], Sequence[Tensor]],
    pure: Pure,
    tensors: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    is_wanted: Sequence[bool],
) -> list[Tensor | None]:
    """Return a gradient or None for each tensor."""
    seeded = {n: seed for n, seed in enumerate(seeds) if seed is not None and seed.is_floating_point()}
    wanted = [n for n, flag in enumerate(is_wanted) if flag and seeded]
    found = run(pure.gradients(len(tensors), list(seeded), wanted), [*tensors, *seeded.values()]) if wanted else ()
    by_position = dict(zip(wanted, found, strict=True))
    return [by_position.get(n) for n in range(len(tensors))]


def _keep_arguments(ctx: Any, inputs: tuple[str, str, str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.pure, ctx.is_wanted = Pure(*inputs[:3]), [x.requires_grad for x in inputs[3]]
    ctx.save_for_backward(*inputs[3])


def _backward(context: Any, seeds: list[Tensor | None]) -> tuple[None, None, None, list[Tensor | None]]:
    return None, None, None, gradients(call, context.pure, context.saved_tensors, seeds, context.is_wanted)


_call.register_autograd(_backward, setup_context=_keep_arguments)
