"""The views suite in JAX. A function that writes an argument returns its new value last, and is given its memory."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

jax.config.update("jax_cpu_enable_async_dispatch", False)  # Handing a call to another thread costs more than these do.
WRITES_FIRST_ARGUMENT = ("rotate_into_cache", "red_black_sweep")


@jax.jit
def encode_boxes(anchor: Array, truth: Array, mean: Array, std: Array) -> Array:
    size = anchor[:, 2:] - anchor[:, :2]
    shift = (truth[:, :2] + truth[:, 2:] - anchor[:, :2] - anchor[:, 2:]) * 0.5 / size
    return (jnp.concatenate([shift, jnp.log((truth[:, 2:] - truth[:, :2]) / size)], 1) - mean) / std


@jax.jit
def decode_boxes(anchor: Array, delta: Array) -> Array:
    w, h = anchor[:, 2:3] - anchor[:, 0:1], anchor[:, 3:4] - anchor[:, 1:2]
    cx = anchor[:, 0:1] + w * (0.5 + delta[:, 0::4])
    cy = anchor[:, 1:2] + h * (0.5 + delta[:, 1::4])
    half_w = 0.5 * w * jnp.exp(delta[:, 2::4].clip(-4.135, 4.135))
    half_h = 0.5 * h * jnp.exp(delta[:, 3::4].clip(-4.135, 4.135))
    left, right = (cx - half_w).clip(0, 1333), (cx + half_w).clip(0, 1333)
    top, bottom = (cy - half_h).clip(0, 800), (cy + half_h).clip(0, 800)
    return jnp.stack([left, top, right, bottom], 2).reshape(delta.shape)


@jax.jit
def decode_distances(prior: Array, distance: Array) -> Array:
    vertical = 4 * distance[:, :2] * (prior[:, 3] - prior[:, 1])[:, None]
    horizontal = 4 * distance[:, 2:] * (prior[:, 2] - prior[:, 0])[:, None]
    cx, cy = (prior[:, 0] + prior[:, 2]) / 2, (prior[:, 1] + prior[:, 3]) / 2
    return jnp.stack([cx - horizontal[:, 0], cy - vertical[:, 0], cx + horizontal[:, 1], cy + vertical[:, 1]], 1)


@jax.jit
def box_overlaps(a: Array, b: Array) -> Array:
    extent = (jnp.minimum(a[:, None, 2:], b[:, 2:]) - jnp.maximum(a[:, None, :2], b[:, :2])).clip(0)
    common = extent[..., 0] * extent[..., 1]
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    return common / (area_a[:, None] + area_b - common).clip(1e-6)


@jax.jit
def decode_grid(raw: Array, grid: Array, anchor: Array) -> Array:
    y = jax.nn.sigmoid(raw.reshape(3, 85, 40, 40).transpose(0, 2, 3, 1))
    center = (y[..., :2] * 2 - 0.5 + grid) * 16
    size = (y[..., 2:4] * 2) ** 2 * anchor[:, None, None]
    return jnp.concatenate([center, size, y[..., 4:5], y[..., 5:] * y[..., 4:5]], -1).reshape(-1, 85)


@partial(jax.jit, donate_argnums=0)
def rotate_into_cache(cache: Array, k: Array, angle: Array) -> tuple[Array, Array]:
    even, odd, cos, sin = k[..., 0::2], k[..., 1::2], jnp.cos(angle), jnp.sin(angle)
    slot = jnp.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(k.shape)
    return slot.sum(2), jax.lax.dynamic_update_slice(cache, slot, (0, 512, 0))


@partial(jax.jit, donate_argnums=0)
def red_black_sweep(u: Array) -> tuple[Array, Array]:
    for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
        vertical = u[i - 1 : -2 : 2, j:-1:2] + u[i + 1 :: 2, j:-1:2]
        u = u.at[i:-1:2, j:-1:2].set(0.25 * (vertical + u[i:-1:2, j - 1 : -2 : 2] + u[i:-1:2, j + 1 :: 2]))
    return u[1].sum(), u
