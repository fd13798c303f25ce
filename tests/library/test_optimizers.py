import pytest
import torch
from pytorch_judge import expression, normal
from torch.utils._pytree import tree_leaves, tree_map

CASES = {
    "sgd(w, g, 0.1)": lambda w: torch.optim.SGD(w, 0.1),
    "sgd(w, g, 0.1, m, momentum=0.9)": lambda w: torch.optim.SGD(w, 0.1, momentum=0.9),
    "adam(w, g, m, v, step, 0.1)": lambda w: torch.optim.Adam(w, 0.1),
    "adam(w, g, m, v, step, 0.1, (0.5, 0.7), 0.01, 0.2)": lambda w: torch.optim.AdamW(w, 0.1, (0.5, 0.7), 0.01, 0.2),
}


@pytest.mark.parametrize("text", CASES)
def test_steps_on_a_nested_collection(text, target):
    weights = {"a": normal(3, 4), "layers": [(normal(5), normal()), (normal(2, 2),)]}
    first, second = tree_map(torch.zeros_like, weights), tree_map(torch.zeros_like, weights)
    copies = [weight.clone() for weight in tree_leaves(weights)]
    ours, theirs = expression(text, ["w", "g", "m", "v", "step"], target), CASES[text](copies)
    for step in range(1, 5):
        gradients = tree_map(torch.randn_like, weights)
        ours(weights, gradients, first, second, step)
        for weight, gradient in zip(copies, tree_leaves(gradients), strict=True):
            weight.grad = gradient
        theirs.step()
    torch.testing.assert_close(tree_leaves(weights), copies)
