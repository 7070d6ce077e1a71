"""Layers in plain float64 NumPy, for one sample (channels, height, width). `w` maps weights' names to arrays."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import block_diag
from scipy.special import expit


def part(w, prefix):
    return {key.removeprefix(f"{prefix}."): value for key, value in w.items() if key.startswith(f"{prefix}.")}


def relu(v):
    return np.maximum(v, 0)


def per_channel(x, gate):
    return x * gate[:, None, None]


def along_first(vector, like):
    return np.reshape(vector, (-1,) + (1,) * (like.ndim - 1))


def linear(w, name, v):
    """On the first axis, so that it is a 1x1 convolution too."""
    matrix = w[f"{name}.weight"]
    return np.tensordot(matrix.reshape(len(matrix), -1), v, 1) + along_first(w.get(f"{name}.bias", 0), v)


def grouped(weight, inputs):
    """A grouped layer's weights as the full matrix that they stand for."""
    return block_diag(*np.split(weight, inputs // weight.shape[1]))


def conv(w, name, x, stride=1, dilation=1):
    kernel = w[f"{name}.weight"]
    reach = [dilation * (side // 2) for side in kernel.shape[2:]]
    padded = np.pad(x, [(0, 0), *((r, r) for r in reach)])
    windows = sliding_window_view(padded, [2 * r + 1 for r in reach], (1, 2))[
        :, ::stride, ::stride, ::dilation, ::dilation
    ]
    groups = len(x) // kernel.shape[1]
    pairs = zip(np.split(kernel, groups), np.split(windows, groups), strict=True)
    return np.concatenate([np.einsum("oiyx,ihwyx->ohw", *pair) for pair in pairs]) + along_first(
        w.get(f"{name}.bias", 0), x
    )


def norm(w, v, name="norm", eps=1e-5):
    mean, var, scale, shift = (
        along_first(w[f"{name}.{k}"], v) for k in ("running_mean", "running_var", "weight", "bias")
    )
    return (v - mean) / np.sqrt(var + eps) * scale + shift


def conv_norm_relu(w, name, x, **options):
    return relu(norm(w, conv(w, f"{name}.0", x, **options), f"{name}.1"))


def standardise(v, axis):
    return (v - v.mean(axis, keepdims=True)) / np.sqrt(v.var(axis, keepdims=True) + 1e-5)


def mlp(w, v):
    return linear(w, "mlp.fc2", relu(linear(w, "mlp.fc1", v)))


def cells(x, rows, columns, reduce=np.mean):
    return np.array([[reduce(x[:, a, b], (1, 2)) for b in columns] for a in rows]).transpose(2, 0, 1)


def adaptive_pool(x, grid):
    return cells(x, *([slice(i * n // grid, -(-(i + 1) * n // grid)) for i in range(grid)] for n in x.shape[1:]))


def pool(x, stride, reduce=np.mean):
    return cells(x, *([slice(i, i + stride) for i in range(0, n, stride)] for n in x.shape[1:]), reduce)


def offset(table, distance):
    reach = len(table) // 2
    return table[reach + np.clip(distance, -reach, reach)]


def flat(x):
    return x.reshape(len(x), -1)


def affine(w, name, v):
    return v * along_first(w[f"{name}.weight"], v) + along_first(w[f"{name}.bias"], v)


def grid(x):
    return flat(np.indices(x.shape[1:])) / np.maximum(np.array(x.shape[1:])[:, None] - 1, 1)


def gru(w, inputs, state):
    pairs = (("ih", inputs), ("hh", state))
    new, old = (np.split(w[f"gru.weight_{k}"] @ v + w[f"gru.bias_{k}"][:, None], 3) for k, v in pairs)
    keep = expit(new[1] + old[1])
    return keep * state + (1 - keep) * np.tanh(new[2] + expit(new[0] + old[0]) * old[2])
