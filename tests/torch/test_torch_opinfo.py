"""A quick part of OpInfo, the samples with which PyTorch tests its own operators, in strict mode."""

import functools

import pytest
import torch
from eager_judge import check, compiled
from torch.utils._pytree import tree_flatten, tree_unflatten

FLOAT = """addcdiv addr amin baddbmm cdist clamp diag_embed diff dist fmod grid_sampler_2d index_add index_copy
index_fill kron lerp linalg.cross linalg.vector_norm logit logsumexp masked.softmax masked.std
nan_to_num native_batch_norm native_layer_norm norm prod remainder renorm repeat roll special.xlog1py std_mean
trace var"""
LAYERS = """avg_pool2d binary_cross_entropy_with_logits conv_transpose1d cosine_embedding_loss glu
group_norm huber_loss instance_norm local_response_norm max_unpool2d multi_margin_loss multilabel_margin_loss nll_loss
normalize pairwise_distance prelu softshrink triplet_margin_loss"""
INTEGER = "addmm bucketize clamp cumsum fmod kron nn.functional.conv_transpose2d pow sign where"
CASES = [(name, torch.float32) for name in FLOAT.split() + ["nn.functional." + name for name in LAYERS.split()]]
CASES += [(name, torch.int64) for name in INTEGER.split()]
# Few values, so that zeros, ties and margins that are exactly met are common.
TIES = torch.tensor([0, 0, 1, 1, -1, 0.5, 2])


@functools.cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db  # Takes seconds.

    return {operator.name: operator for operator in reversed(op_db)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_tied", [False, True], ids=["last", "ties"])
@pytest.mark.parametrize("name, dtype", CASES, ids=str)
def test_sample_matches_eager(name, dtype, is_tied):
    operator = database()[name]
    samples = list(operator.sample_inputs("cpu", dtype, requires_grad=dtype.is_floating_point))
    sample = max(samples, key=lambda each: min(each.input.numel(), 20)) if is_tied else samples[-1]
    arguments, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def function(*given):
        args, kwargs = tree_unflatten(given, structure)
        return operator.op(*args, **kwargs)

    def fresh(x):
        if not isinstance(x, torch.Tensor):
            return x
        values = TIES[torch.randint(len(TIES), x.shape)] if is_tied and x.is_floating_point() else x.detach().clone()
        return values.requires_grad_(x.requires_grad)

    check(lambda: (function, [fresh(x) for x in arguments]), lambda f: compiled(f, fullgraph=True), atol=1e-4)
