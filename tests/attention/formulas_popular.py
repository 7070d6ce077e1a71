"""The formulas of the blocks that neither paper has, as in formulas.py."""

import numpy as np
from scipy.special import expit, softmax

from tests.attention.primitives import affine, conv, flat, linear, norm, per_channel, relu, standardise


def variance(x, axis):
    return x.var(axis, ddof=1, keepdims=True) if x.shape[axis] > 1 else 0 * x


def simam(w, x):
    v = flat(x)
    energy = 4 * (variance(v, 1) + 1e-4) / ((v - v.mean(1, keepdims=True)) ** 2 + 2 * variance(v, 1) + 2e-4)
    return x * expit(1 / energy).reshape(x.shape)


def triplet(w, x):
    def gated(name, order):
        turned = x.transpose(order)
        logits = norm(w, conv(w, f"{name}.0", np.stack([turned.max(0), turned.mean(0)])), f"{name}.1")
        return (turned * expit(logits)).transpose(order)

    return (gated("over_channels", (0, 1, 2)) + gated("over_height", (1, 0, 2)) + gated("over_width", (2, 1, 0))) / 3


def shuffle(w, x, groups=16):
    (cw, sw), (cb, sb), out = np.split(w["weight"][:, None], 2), np.split(w["bias"][:, None], 2), []
    for group in np.split(flat(x), groups):
        first, second = np.split(group, 2)
        normed = standardise(second, 1) * w["norm_weight"][:, None] + w["norm_bias"][:, None]
        out += [first * expit(cw * first.mean(1, keepdims=True) + cb), second * expit(sw * normed + sb)]
    return np.concatenate(out).reshape(2, -1, *x.shape[1:]).swapaxes(0, 1).reshape(x.shape)


def normed_mlp(w, v):
    return linear(w, "mlp.3", relu(affine(w, "mlp.1", standardise(linear(w, "mlp.0", v), 0))))


def gc(w, x):
    return x + normed_mlp(w, flat(x) @ softmax(linear(w, "mask", flat(x))[0]))[:, None, None]


def gct(w, x):
    s = w["alpha"] * np.sqrt((x**2).sum((1, 2)) + 1e-5)
    return per_channel(x, 1 + np.tanh(w["gamma"] * s / np.sqrt((s**2).mean() + 1e-5) + w["beta"]))


def sge(w, x, groups=32):
    out = []
    for group, weight, bias in zip(np.split(flat(x), groups), w["weight"], w["bias"], strict=True):
        c = group.mean(1) @ group
        out.append(group * expit(weight * (c - c.mean()) / (np.sqrt(variance(c, 0)) + 1e-5) + bias))
    return np.concatenate(out).reshape(x.shape)


def nam(w, x):
    return x * expit(per_channel(norm(w, x), np.abs(w["norm.weight"]) / np.abs(w["norm.weight"]).sum()))


def emsa(w, x):
    out = []
    for group in np.split(x, 8):
        rows, columns = (expit(linear(w, "along", group.mean(axis, keepdims=True))) for axis in (2, 1))
        a = standardise(flat(group * rows * columns), 1) * w["scale"][:, None] + w["shift"][:, None]
        b = flat(conv(w, "local", group))
        out.append(flat(group) * expit(softmax(a.mean(1)) @ b + softmax(b.mean(1)) @ a))
    return np.concatenate(out).reshape(x.shape)


def lsk(w, x):
    near = conv(w, "near", x)
    both = np.stack([linear(w, "from_near", near), linear(w, "from_far", conv(w, "far", near, dilation=3))])
    shares = expit(conv(w, "select", np.stack([both.mean((0, 1)), both.max((0, 1))])))
    return x * linear(w, "out", (both * shares[:, None]).sum(0))


def psa(w, x):
    x = per_channel(x, expit(normed_mlp(w, linear(w, "value", flat(x)) @ softmax(linear(w, "mask", flat(x))[0]))))
    matches = linear(w, "query", flat(x)).mean(1) @ softmax(linear(w, "key", flat(x)), 1)
    return x * expit(matches).reshape(x.shape[1:])
