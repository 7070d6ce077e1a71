"""Each block's published formula for one sample (channels, height, width), in plain float64 NumPy."""

import numpy as np
from scipy.fft import dctn
from scipy.signal import correlate2d
from scipy.special import expit


def relu(v):
    return np.maximum(v, 0)


def per_channel(x, gate):
    return x * gate[:, None, None]


def mlp(w, v):
    return w["mlp.fc2.weight"] @ relu(w["mlp.fc1.weight"] @ v + w.get("mlp.fc1.bias", 0)) + w.get("mlp.fc2.bias", 0)


def norm(w, v):
    return (v - w["norm.running_mean"]) / np.sqrt(w["norm.running_var"] + 1e-5) * w["norm.weight"] + w["norm.bias"]


def bp(w, x, pooling="binary", gate_activation="sigmoid", relu_position="between", expansion=8):
    mean, peak = x.mean((1, 2)), x.max((1, 2))
    p = {"binary": (mean + peak) / 2, "avg": mean, "max": peak}[pooling]
    w1, w2 = w["fc1.weight"], w["fc2.weight"]
    assert w1.shape == (expansion * len(x), len(x))
    inner = w2 @ relu(w1 @ p) if relu_position == "between" else relu(w2 @ w1 @ p)
    outer = {"sigmoid": expit, "tanh": np.tanh, "relu": relu}[gate_activation]
    return per_channel(x, outer(w["pointwise.weight"] @ expit(inner) + w["pointwise.bias"]))


def se(w, x, **_):
    return per_channel(x, expit(mlp(w, x.mean((1, 2)))))


def cbam(w, x, **_):
    x = per_channel(x, expit(mlp(w, x.mean((1, 2))) + mlp(w, x.max((1, 2)))))
    planes = zip((x.max(0), x.mean(0)), w["conv.weight"][0], strict=True)
    return x * expit(norm(w, sum(correlate2d(np.pad(plane, 3), kernel, "valid") for plane, kernel in planes)))


def srm(w, x):
    variance = x.var((1, 2), ddof=1) if x[0].size > 1 else np.zeros(len(x))
    return per_channel(x, expit(norm(w, w["w_mean"] * x.mean((1, 2)) + w["w_deviation"] * np.sqrt(variance + 1e-5))))


def eca(w, x):
    return per_channel(x, expit(np.correlate(x.mean((1, 2)), w["conv.weight"].ravel(), "same")))


def fca(w, x, grid):
    def cells(length):
        return [slice(i * length // grid, -(-(i + 1) * length // grid)) for i in range(grid)]

    pooled = np.array([[x[:, a, b].mean((1, 2)) for b in cells(x.shape[2])] for a in cells(x.shape[1])])
    spectrum = dctn(pooled, axes=(0, 1), norm="ortho")
    pairs = "00 01 60 05 02 10 12 40 50 16 30 04 06 03 35 22".split()
    chosen = np.repeat([[int(digit) * (grid // 7) for digit in pair] for pair in pairs], len(x) // 16, axis=0)
    return per_channel(x, expit(mlp(w, spectrum[chosen[:, 0], chosen[:, 1], np.arange(len(x))])))
