"""Each block's formula in evaluation mode, for one sample, written without torch."""

import numpy as np
from scipy.fft import dct
from scipy.ndimage import map_coordinates
from scipy.special import expit, softmax

from tests.attention.primitives import (
    adaptive_pool,
    affine,
    conv,
    conv_norm_relu,
    flat,
    grid,
    grouped,
    gru,
    linear,
    mlp,
    norm,
    offset,
    part,
    per_channel,
    pool,
    relu,
    standardise,
)

SIDE, STRIDE = 14, 2  # of the site at which the tests build every block


def squeeze(w, x, pooling):
    flat = x.reshape(len(x), -1)
    if pooling == "power":
        p, low = 1 + np.exp(w["pool.log_excess"]), flat.min(1)
        return low + ((flat - low[:, None] + 1e-6) ** p).mean(1) ** (1 / p)
    if pooling == "lip":
        scores = standardise(conv(w, "pool.conv", x).reshape(flat.shape), 1) * w["pool.scale"] + w["pool.shift"]
        return np.average(flat, 1, np.exp(12 * expit(scores)))
    if pooling in ("soft", "stochastic"):
        return np.average(flat, 1, np.exp(flat) if pooling == "soft" else relu(flat) + 1e-6)
    return {"avg": flat.mean(1), "max": flat.max(1)}.get(pooling, (flat.mean(1) + flat.max(1)) / 2)


def bp(w, x, pooling="binary", gate_activation="sigmoid", relu_position="between", expansion=8):
    p, w1, w2 = squeeze(w, x, pooling), w["fc1.weight"], w["fc2.weight"]
    assert w1.shape == (expansion * len(x), len(x))
    inner = w2 @ relu(w1 @ p) if relu_position == "between" else relu(w2 @ w1 @ p)
    outer = {"sigmoid": expit, "tanh": np.tanh, "relu": relu}[gate_activation]
    return per_channel(x, outer(w["pointwise.weight"] @ expit(inner) + w["pointwise.bias"]))


def bp_lite(w, x, form=None):
    if "fc1.0.weight" in w:
        w1, w2 = (w[f"{name}.1.weight"] @ w[f"{name}.0.weight"] for name in ("fc1", "fc2"))
    else:
        w1 = grouped(w["fc1.weight"], len(x))
        w2 = grouped(w["fc2.weight"], len(w1))
    return bp(w | {"fc1.weight": w1, "fc2.weight": w2}, x, expansion=len(w1) / len(x))


def bp_spatial(w, x):
    x = bp(w, x)
    return x * expit(norm(w, conv(w, "conv", (x.mean(0) + x.max(0))[None] / 2)))


def se(w, x, pooling="avg", **_):
    pooled = {"avg": x.mean((1, 2)), "binary": (x.mean((1, 2)) + x.max((1, 2))) / 2}[pooling]
    return per_channel(x, expit(mlp(w, pooled)))


def static(w, x):
    return per_channel(x, expit(w["bias"]))


def cbam(w, x, **_):
    x = per_channel(x, expit(mlp(w, x.mean((1, 2))) + mlp(w, x.max((1, 2)))))
    return x * expit(norm(w, conv(w, "conv", np.stack([x.max(0), x.mean(0)]))))


def srm(w, x):
    variance = x.var((1, 2), ddof=1) if x[0].size > 1 else np.zeros(len(x))
    return per_channel(x, expit(norm(w, w["w_mean"] * x.mean((1, 2)) + w["w_deviation"] * np.sqrt(variance + 1e-5))))


def eca(w, x, kernel=3):
    assert w["conv.weight"].size == kernel
    return per_channel(x, expit(np.correlate(x.mean((1, 2)), w["conv.weight"].ravel(), "same")))


def dct_filters(channels, side):
    rows = dct(np.eye(side), axis=0, norm="ortho")[:: side // 7]
    pairs = "00 01 60 05 02 10 12 40 50 16 30 04 06 03 35 22".split()
    return np.repeat([np.outer(rows[int(down)], rows[int(across)]) for down, across in pairs], channels // 16, axis=0)


def fca(w, x):
    return per_channel(x, expit(mlp(w, (adaptive_pool(x, SIDE) * dct_filters(len(x), SIDE)).sum((1, 2)))))


def ge(w, x, form="theta-plus"):
    z = norm(w, np.einsum("chw,chw->c", adaptive_pool(x, SIDE), w["kernel"]))
    return per_channel(x, expit(z if form == "theta" else mlp(w, relu(z))))


def coord(w, x):
    def gate(means, name):
        z = norm(w, linear(w, "layer.conv1", means), "layer.bn1")
        return expit(linear(w, name, z * np.clip(z + 3, 0, 6) / 6))

    return x * gate(x.mean(2), "layer.conv_h")[:, :, None] * gate(x.mean(1), "layer.conv_w")[:, None, :]


def gam(w, x):
    x = x * expit(mlp(w, x))
    return x * expit(norm(w, conv(w, "widen", conv_norm_relu(w, "narrow", x))))


def soca(w, x):
    """Newton-Schulz acts on each eigenvalue alone."""
    values, vectors = np.linalg.eigh(np.cov(x.reshape(len(x), -1), bias=True))
    trace = values.sum() + 1e-5
    y, z = values / trace, 1
    for _ in range(5):
        y, z = y * (3 - z * y) / 2, z * (3 - z * y) / 2
    return per_channel(x, expit(mlp(w, (vectors * y @ vectors.T).mean(0) * np.sqrt(trace))))


def ha(w, x):
    [coarse] = conv_norm_relu(w, "shrink", x.mean(0)[None], stride=2)
    points = np.meshgrid(
        *(np.linspace(0, a - 1, b) for a, b in zip(coarse.shape, x.shape[1:], strict=True)), indexing="ij"
    )
    spatial = conv_norm_relu(w, "spatial", map_coordinates(coarse, points, order=1, mode="nearest")[None])
    channel = x.mean((1, 2))
    for name in ("squeeze", "channel"):
        channel = relu(norm(w, linear(w, f"{name}.0", channel), f"{name}.1"))
    return x * expit(conv_norm_relu(w, "fuse", per_channel(spatial, channel)))


def hoga(w, x):
    def separable(name, v, dilation=1):
        return norm(w, conv(w, f"{name}.1", conv(w, f"{name}.0", v, dilation=dilation)), f"{name}.2")

    def gate(name, v):
        return expit(separable(f"{name}.2", relu(separable(f"{name}.0", v))))

    g1, g2, g3, g4 = np.split(x, 4)
    n2 = g2 * gate("pooled", np.stack([g2.max(0), g2.mean(0)])) + g1 * gate("first_to_second", g1)
    n3 = cbam(part(w, "cbam"), g3) + n2 + g1 * gate("first_to_third", g1)
    n4 = g4 * gate("fourth", g4) + g1 + n3 * gate("third_to_fourth", n3) + n2 * expit(separable("dilated", n2, 2))
    joined = np.concatenate([g1, n2, n3, n4, se(part(w, "summed"), g1 + g2 + g3 + g4)])
    return se(part(w, "last"), x + norm(w, conv(w, "mix", conv_norm_relu(w, "join", joined))))


def pfa(w, x):
    assert (w["across.0.0.weight"].shape[2:], w["down.0.0.weight"].shape[2:]) == ((1, 9), (9, 1))
    x = se(part(w, "channel"), x)
    return x * expit(
        sum(conv_norm_relu(w, f"{path}.1", conv_norm_relu(w, f"{path}.0", x)) for path in ("across", "down"))
    )


def bam(w, x):
    channel = linear(w, "channel.3", relu(norm(w, linear(w, "channel.0", x.mean((1, 2))), "channel.1")))
    spatial = x
    for number, dilation in enumerate((1, 4, 4)):
        spatial = conv_norm_relu(w, f"spatial.{number}", spatial, dilation=dilation)
    return x * (1 + expit(per_channel(conv(w, "spatial.3", spatial), channel)))


def projections(w, x):
    return [linear(w, f"project.{name}", x) for name in ("query", "key", "value")]


def nl(w, x):
    small = flat(pool(x, 2, np.max))
    weights = softmax(linear(w, "theta", flat(x)).T @ linear(w, "phi", small) / np.sqrt(len(x) / 2), 1)
    return x + norm(w, linear(w, "out", linear(w, "g", small) @ weights.T)).reshape(x.shape)


def a2(w, x):
    a, b, v = (linear(w, name, flat(x)) for name in "abv")
    return x + linear(w, "out", np.einsum("mp,np,nq->mq", a, softmax(b, 1), softmax(v, 0))).reshape(x.shape)


def dual(w, x):
    q, k, v = projections(w, flat(x))
    position = np.einsum("ij,cj->ci", softmax(q.T @ k, 1), v)
    channel = softmax(-flat(x) @ flat(x).T, 1) @ flat(x)
    return x + (w["gamma"][0] * position + w["gamma"][1] * channel).reshape(x.shape)


def cc(w, x):
    row, column = flat(np.indices(x.shape[1:]))
    crossing = (row[:, None] == row) | (column[:, None] == column)
    for _ in range(2):
        q, k, v = projections(w, flat(x))
        x = x + w["gamma"] * (v @ softmax(np.where(crossing, q.T @ k, -np.inf), 1).T).reshape(x.shape)
    return x


def ea(w, x):
    heads = zip(*(np.split(each, 4) for each in projections(w, flat(x))), strict=True)
    attended = np.concatenate([v @ (softmax(q, 0).T @ softmax(k, 1)).T for q, k, v in heads])
    return x + linear(w, "out", attended).reshape(x.shape)


def ema(w, x):
    features, bases = linear(w, "project", flat(x)), w["bases"]
    for _ in range(3):
        shares = softmax(features.T @ bases, 1)
        bases = features @ shares / (1e-6 + shares.sum(0))
        bases = bases / (1e-6 + np.linalg.norm(bases, axis=0))
    return relu(x + norm(w, linear(w, "out", relu(bases @ shares.T))).reshape(x.shape))


def adl(w, x):
    return x


def mixed(first, second, logits):
    shares = softmax(logits.reshape(2, -1), 0)
    return per_channel(first, shares[0]) + per_channel(second, shares[1])


def sk(w, x):
    first, second = (conv_norm_relu(w, name, x, stride=STRIDE) for name in ("ordinary", "grouped"))
    return mixed(first, second, linear(w, "fc2", relu(norm(w, linear(w, "fc1", (first + second).mean((1, 2)))))))


def splat(w, x):
    w = part(w, "layer")
    first, second = np.split(relu(norm(w, conv(w, "conv", x, stride=STRIDE), "bn0")), 2)
    return mixed(first, second, linear(w, "fc2", relu(norm(w, linear(w, "fc1", (first + second).mean((1, 2))), "bn1"))))


def mhsa(w, x):
    row, column = flat(np.indices(x.shape[1:]))
    r = offset(w["rows"], row - row[:, None]) + offset(w["columns"], column - column[:, None])
    heads = zip(*(np.split(each, 4) for each in np.split(linear(w, "project", flat(x)), 3)), strict=True)
    y = [v @ softmax(np.einsum("di,ijd->ij", q, k.T + r) / np.sqrt(len(q)), 1).T for q, k, v in heads]
    return pool(np.concatenate(y).reshape(-1, *x.shape[1:]), STRIDE)


def sasa(w, x):
    q, k, v = (each.reshape(8, -1, *x.shape[1:]) for each in np.split(linear(w, "project", x), 3))
    k, v = (np.pad(each, [(0, 0), (0, 0), (3, 3), (3, 3)]) for each in (k, v))
    r = np.array([[[*row, *column] for column in w["columns"]] for row in w["rows"]]).transpose(2, 0, 1)
    y = np.empty_like(q)
    for i, j in np.ndindex(x.shape[1:]):
        weights = softmax(np.einsum("nd,ndab->nab", q[..., i, j], k[..., i : i + 7, j : j + 7] + r), (1, 2))
        y[..., i, j] = np.einsum("nab,ndab->nd", weights, v[..., i : i + 7, j : j + 7])
    return pool(y.reshape(-1, *x.shape[1:]), STRIDE)


def axial(w, x):
    def line(w, features):
        heads = norm(w, linear(w, "project.0", features), "project.1").reshape(8, -1, features.shape[1])
        cuts, index = [heads.shape[1] // 4, heads.shape[1] // 2], np.arange(features.shape[1])
        (q, k, v), (rq, rk, rv) = (
            np.split(heads, cuts, 1),
            np.split(offset(w["offsets"], index - index[:, None]).transpose(2, 0, 1), cuts),
        )
        terms = [q[..., None] * k[:, :, None], q[..., None] * rq, k[:, :, None] * rk]
        weights = softmax(sum(np.split(norm(w, np.concatenate(terms).sum(1), "logit_norm"), 3)), 2)[:, None]
        both = np.concatenate([weights * v[:, :, None], weights * rv]).sum(3).reshape(-1, len(index))
        return sum(np.split(norm(w, both, "output_norm"), 2))

    x = np.stack([line(part(w, "down"), x[:, :, j]) for j in range(x.shape[2])], 2)
    return pool(np.stack([line(part(w, "across"), x[:, i]) for i in range(x.shape[1])], 1), STRIDE)


def pma(w, x):
    query = linear(w, "query", w["seed"][0])
    heads = zip(
        *(np.split(each, 4) for each in (query, linear(w, "key", flat(x)), linear(w, "value", flat(x)))), strict=True
    )
    h = query + np.concatenate([v @ softmax(q @ k / np.sqrt(len(x))) for q, k, v in heads])
    return h + relu(linear(w, "out", h))


def slot(w, x):
    inputs = linear(w, "embed", flat(x)) + linear(w, "place", np.concatenate([grid(x), 1 - grid(x)]))
    inputs, slots = affine(w, "input_norm", standardise(inputs, 0)), w["mean"].T
    for _ in range(3):
        query = linear(w, "query", affine(w, "slot_norm", standardise(slots, 0)))
        weights = softmax(query.T @ linear(w, "key", inputs) / 8, 0) + 1e-8
        update = linear(w, "value", inputs) @ weights.T / weights.sum(1)
        slots = gru(w, update, slots)
        slots = slots + linear(w, "mlp.2", relu(linear(w, "mlp.0", affine(w, "mlp_norm", standardise(slots, 0)))))
    return linear(w, "out", slots.T.ravel())


def xlinear(w, x):
    def heads(name, v):
        z = linear(w, f"{name}.linear", v)
        z = np.concatenate([standardise(head, 0) for head in np.split(np.where(z > 0, z, np.expm1(z)), 8)])
        return np.split(affine(w, f"{name}.norm", z), 8)

    mean, out = flat(x).mean(1, keepdims=True), []
    for q, v1, k, v2 in zip(
        heads("query", mean), heads("own_value", mean), heads("key", flat(x)), heads("value", flat(x)), strict=True
    ):
        joint = relu(linear(w, "embed", q * k))
        out.append(
            expit(linear(w, "channel", joint.mean(1))) * v1[:, 0] * (v2 @ softmax(linear(w, "spatial", joint)[0]))
        )
    return np.concatenate(out)
