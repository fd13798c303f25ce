"""The names that a `jit` function can use without defining them, for editors and linters.

Import them to keep a linter quiet, or to pass one as an argument. Python cannot call them.
"""

# Written by tools/write_language_names.py.
# ruff: noqa: E501
# fmt: off

from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import Any

from ._native import Error as _Error


def _refuse(name: str) -> Any:
    raise _Error(f"error: Python cannot call the language's `{name}`\nhelp: call it in a function with @einloom.jit")


def declare() -> Any:
    """`y, i, j = declare()` tells a linter of indices, and of tensors that are defined by their elements."""
    return _refuse("declare")


class bf16:
    """A dtype."""


class f16:
    """A dtype."""


class f32:
    """A dtype."""


class f64:
    """A dtype."""


class i8:
    """A dtype."""


class i16:
    """A dtype."""


class i32:
    """A dtype."""


class i64:
    """A dtype."""


class u8:
    """A dtype."""


class u16:
    """A dtype."""


class u32:
    """A dtype."""


class u64:
    """A dtype."""


def abs(x: Any) -> Any:
    return _refuse("abs")


def acos(x: Any) -> Any:
    return _refuse("acos")


def adam(w: Any, g: Any, m: Any, v: Any, step: Any, lr: Any, betas: Any = (0.9, 0.999), eps: Any = 1e-08, weight_decay: Any = 0) -> Any:
    """Adam with decoupled weight decay. `m` and `v` start as zeros, and `step` counts from 1."""
    return _refuse("adam")


def adaptive_avg_pool1d(input: Any, output_size: Any) -> Any:
    return _refuse("adaptive_avg_pool1d")


def adaptive_avg_pool2d(input: Any, output_size: Any) -> Any:
    return _refuse("adaptive_avg_pool2d")


def adaptive_avg_pool3d(input: Any, output_size: Any) -> Any:
    return _refuse("adaptive_avg_pool3d")


def adaptive_max_pool1d(input: Any, output_size: Any, return_indices: Any = False) -> Any:
    return _refuse("adaptive_max_pool1d")


def adaptive_max_pool2d(input: Any, output_size: Any, return_indices: Any = False) -> Any:
    return _refuse("adaptive_max_pool2d")


def adaptive_max_pool3d(input: Any, output_size: Any, return_indices: Any = False) -> Any:
    return _refuse("adaptive_max_pool3d")


def all(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("all")


def any(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("any")


def arange(start: Any, stop: Any = ..., step: Any = ..., dtype: Any = ...) -> Any:
    return _refuse("arange")


def argmax(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("argmax")


def argmin(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("argmin")


def argsort(x: Any, axis: Any = -1, descending: Any = False) -> Any:
    """Stable: equal elements keep their order. NaN counts as the largest value."""
    return _refuse("argsort")


def asin(x: Any) -> Any:
    return _refuse("asin")


def astype(x: Any, dtype: Any) -> Any:
    return _refuse("astype")


def atan(x: Any) -> Any:
    return _refuse("atan")


def atan2(y: Any, x: Any) -> Any:
    return _refuse("atan2")


def attention(q: Any, k: Any, v: Any, mask: Any = None, is_causal: Any = False, scale: Any = None) -> Any:
    """A bool mask marks what may be attended to, and any other is added. A row that sees nothing gives zeros."""
    return _refuse("attention")


def avg_pool1d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True) -> Any:
    return _refuse("avg_pool1d")


def avg_pool2d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = None) -> Any:
    return _refuse("avg_pool2d")


def avg_pool3d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = None) -> Any:
    return _refuse("avg_pool3d")


def batch_norm(input: Any, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None, training: Any = False, momentum: Any = 0.1, eps: Any = 1e-05) -> Any:
    """Normalises each channel (axis 1). In training it also updates the running statistics, in place."""
    return _refuse("batch_norm")


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    return _refuse("bilinear")


def bitcast(x: Any, dtype: Any) -> Any:
    return _refuse("bitcast")


def broadcast_to(x: Any, shape: Any) -> Any:
    return _refuse("broadcast_to")


def ceil(x: Any) -> Any:
    return _refuse("ceil")


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """Limits x to [min, max]. Where x equals a limit, the whole gradient goes to x. A NaN gets none."""
    return _refuse("clip")


def concat(tensors: Any, axis: Any = ...) -> Any:
    return _refuse("concat")


def conv1d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1) -> Any:
    return _refuse("conv1d")


def conv2d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1) -> Any:
    return _refuse("conv2d")


def conv3d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1) -> Any:
    return _refuse("conv3d")


def conv_transpose1d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1, dilation: Any = 1) -> Any:
    return _refuse("conv_transpose1d")


def conv_transpose2d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1, dilation: Any = 1) -> Any:
    return _refuse("conv_transpose2d")


def conv_transpose3d(input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1, dilation: Any = 1) -> Any:
    return _refuse("conv_transpose3d")


def copy(x: Any) -> Any:
    return _refuse("copy")


def cos(x: Any) -> Any:
    return _refuse("cos")


def cross_entropy(input: Any, target: Any, weight: Any = None, ignore_index: Any = -100, reduction: Any = 'mean', label_smoothing: Any = 0.0) -> Any:
    """The classes are along axis 1, or the only axis. The target holds class numbers, or probabilities."""
    return _refuse("cross_entropy")


def cummax(x: Any, axis: Any = -1) -> Any:
    """The running maxima and their positions. Of equal values the latest counts, and NaN is the extreme."""
    return _refuse("cummax")


def cummin(x: Any, axis: Any = -1) -> Any:
    return _refuse("cummin")


def cumprod(x: Any, axis: Any = None) -> Any:
    """Multiplies in order. Blocks would overflow where the running product does not, as after a 0."""
    return _refuse("cumprod")


def cumsum(x: Any, axis: Any = None) -> Any:
    """Running sums, of the dtype that `sum` gives. Without an axis, x is flattened."""
    return _refuse("cumsum")


def diagonal(x: Any, offset: Any = ..., axis1: Any = ..., axis2: Any = ...) -> Any:
    return _refuse("diagonal")


def digamma(input: Any) -> Any:
    return _refuse("digamma")


def dropout(x: Any, p: Any, seed: Any, training: Any = True) -> Any:
    """Zeroes each element with probability p, and scales the others to keep the mean. A NaN stays, as in PyTorch."""
    return _refuse("dropout")


def elu(input: Any, alpha: Any = 1.0) -> Any:
    return _refuse("elu")


def embedding(input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, norm_type: Any = 2.0, scale_grad_by_freq: Any = False) -> Any:
    return _refuse("embedding")


def embedding_bag(input: Any, weight: Any, offsets: Any = None, mode: Any = 'mean', per_sample_weights: Any = None, include_last_offset: Any = False, padding_idx: Any = None) -> Any:
    """The bags are the rows of a matrix of row numbers, or the runs of a vector of them that start at `offsets`."""
    return _refuse("embedding_bag")


def erf(x: Any) -> Any:
    return _refuse("erf")


def erfc(input: Any) -> Any:
    return _refuse("erfc")


def erfcx(input: Any) -> Any:
    return _refuse("erfcx")


def erfinv(input: Any) -> Any:
    return _refuse("erfinv")


def exp(x: Any) -> Any:
    return _refuse("exp")


def expm1(x: Any) -> Any:
    return _refuse("expm1")


def flip(x: Any, axis: Any = ...) -> Any:
    return _refuse("flip")


def floor(x: Any) -> Any:
    return _refuse("floor")


def full(shape: Any, value: Any, dtype: Any = ...) -> Any:
    return _refuse("full")


def gelu(input: Any, approximate: Any = 'none') -> Any:
    return _refuse("gelu")


def grad(y: Any, *more: Any, seed: Any = ..., allow_unused: Any = ...) -> Any:
    return _refuse("grad")


def i0(input: Any) -> Any:
    return _refuse("i0")


def i0e(input: Any) -> Any:
    return _refuse("i0e")


def i1(input: Any) -> Any:
    return _refuse("i1")


def i1e(input: Any) -> Any:
    return _refuse("i1e")


def isinf(x: Any) -> Any:
    return _refuse("isinf")


def isnan(x: Any) -> Any:
    return _refuse("isnan")


def jvp(y: Any, x: Any, tangent: Any, allow_unused: Any = ...) -> Any:
    return _refuse("jvp")


def kthvalue(x: Any, k: Any, axis: Any = -1, keepdims: Any = False) -> Any:
    """The element that a stable sort puts in place k, counting from 1, and its position."""
    return _refuse("kthvalue")


def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-05) -> Any:
    return _refuse("layer_norm")


def lgamma(input: Any) -> Any:
    return _refuse("lgamma")


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return _refuse("linear")


def log(x: Any) -> Any:
    return _refuse("log")


def log1p(x: Any) -> Any:
    return _refuse("log1p")


def log_softmax(input: Any, axis: Any = -1) -> Any:
    return _refuse("log_softmax")


def logaddexp(a: Any, b: Any) -> Any:
    """log(exp(a) + exp(b)), without overflow. Equal infinities have no gap between them, and share the gradient."""
    return _refuse("logaddexp")


def logcumsumexp(x: Any, axis: Any = None) -> Any:
    """log(cumsum(exp(x), axis)), without overflow."""
    return _refuse("logcumsumexp")


def logsumexp(x: Any, axis: Any, keepdims: Any = False) -> Any:
    return _refuse("logsumexp")


def matmul(a: Any, b: Any, dtype: Any = ...) -> Any:
    return _refuse("matmul")


def max(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("max")


def max_pool1d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False, return_indices: Any = False) -> Any:
    return _refuse("max_pool1d")


def max_pool2d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False, return_indices: Any = False) -> Any:
    return _refuse("max_pool2d")


def max_pool3d(input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: Any = False, return_indices: Any = False) -> Any:
    return _refuse("max_pool3d")


def maximum(a: Any, b: Any) -> Any:
    return _refuse("maximum")


def mean(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("mean")


def min(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("min")


def minimum(a: Any, b: Any) -> Any:
    return _refuse("minimum")


def mish(input: Any) -> Any:
    return _refuse("mish")


def ndtri(input: Any) -> Any:
    return _refuse("ndtri")


def normal(shape: Any, seed: Any, dtype: Any = f32) -> Any:
    """Values with mean 0 and variance 1, by the Box-Muller transform."""
    return _refuse("normal")


def one_hot(input: Any, num_classes: Any) -> Any:
    """Reading each number from the list of classes checks that it is one of them."""
    return _refuse("one_hot")


def ones(shape: Any, dtype: Any = ...) -> Any:
    return _refuse("ones")


def ones_like(x: Any, dtype: Any = ...) -> Any:
    return _refuse("ones_like")


def pad(x: Any, *more: Any, value: Any = ...) -> Any:
    return _refuse("pad")


def permute(x: Any, *more: Any, axes: Any = ...) -> Any:
    return _refuse("permute")


def polygamma(n: Any, input: Any) -> Any:
    """The nth derivative of digamma."""
    return _refuse("polygamma")


def prod(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("prod")


def relu(input: Any) -> Any:
    return _refuse("relu")


def reshape(x: Any, *more: Any, shape: Any = ...) -> Any:
    return _refuse("reshape")


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    return _refuse("rms_norm")


def round(x: Any) -> Any:
    return _refuse("round")


def rsqrt(x: Any) -> Any:
    return _refuse("rsqrt")


def safe_softmax(input: Any, axis: Any = -1) -> Any:
    """Softmax, except that a row of nothing but -inf gives zeros."""
    return _refuse("safe_softmax")


def searchsorted(sorted_sequence: Any, values: Any, right: Any = False) -> Any:
    """Where each value would go to keep the last axis in order: before its equals, or with `right` after them."""
    return _refuse("searchsorted")


def sgd(w: Any, g: Any, lr: Any, velocity: Any = None, momentum: Any = 0) -> Any:
    """Gradient descent. `velocity` starts as zeros."""
    return _refuse("sgd")


def sigmoid(input: Any) -> Any:
    return _refuse("sigmoid")


def sign(x: Any) -> Any:
    return _refuse("sign")


def silu(input: Any) -> Any:
    return _refuse("silu")


def sin(x: Any) -> Any:
    return _refuse("sin")


def softmax(input: Any, axis: Any = -1) -> Any:
    return _refuse("softmax")


def softplus(input: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    return _refuse("softplus")


def solve_triangular(a: Any, b: Any, upper: Any, left: Any = True, unitriangular: Any = False) -> Any:
    """The x for which a @ x == b, or x @ a == b. The other triangle of a is never read."""
    return _refuse("solve_triangular")


def sort(x: Any, axis: Any = -1, descending: Any = False) -> Any:
    return _refuse("sort")


def split(x: Any, count: Any, axis: Any = ...) -> Any:
    return _refuse("split")


def sqrt(x: Any) -> Any:
    return _refuse("sqrt")


def squeeze(x: Any, axis: Any = ...) -> Any:
    return _refuse("squeeze")


def stack(tensors: Any, axis: Any = ...) -> Any:
    return _refuse("stack")


def stop_gradient(x: Any) -> Any:
    return _refuse("stop_gradient")


def sum(x: Any, *more: Any, axis: Any = ..., keepdims: Any = ...) -> Any:
    return _refuse("sum")


def tan(x: Any) -> Any:
    return _refuse("tan")


def tanh(x: Any) -> Any:
    return _refuse("tanh")


def tensor(data: Any, dtype: Any = ...) -> Any:
    return _refuse("tensor")


def topk(x: Any, k: Any, axis: Any = -1, largest: Any = True) -> Any:
    """The k largest values, in order, and their positions. Of equal values the earlier comes first."""
    return _refuse("topk")


def transpose(x: Any, a: Any, b: Any) -> Any:
    return _refuse("transpose")


def tril(x: Any, diagonal: Any = 0) -> Any:
    return _refuse("tril")


def triu(x: Any, diagonal: Any = 0) -> Any:
    return _refuse("triu")


def uniform(shape: Any, seed: Any, dtype: Any = f32) -> Any:
    """Values in [0, 1), with as many random bits as the dtype holds exactly, so that none rounds up to 1."""
    return _refuse("uniform")


def unsqueeze(x: Any, axis: Any) -> Any:
    return _refuse("unsqueeze")


def vmap(function: Any, *more: Any, in_axes: Any = ...) -> Any:
    return _refuse("vmap")


def where(condition: Any, a: Any, b: Any) -> Any:
    return _refuse("where")


def windows(x: Any, axis: Any, size: Any, step: Any = ...) -> Any:
    return _refuse("windows")


def zeros(shape: Any, dtype: Any = ...) -> Any:
    return _refuse("zeros")


def zeros_like(x: Any, dtype: Any = ...) -> Any:
    return _refuse("zeros_like")


def zeta(input: Any, other: Any) -> Any:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over all k from 0."""
    return _refuse("zeta")
