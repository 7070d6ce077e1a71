"""The formulas of the survey's sparse, local and stochastic layers and of its heads, as in formulas.py."""

import numpy as np
from scipy.special import erf, expit, logsumexp, softmax

from tests.attention.primitives import (
    adaptive_pool,
    affine,
    conv,
    conv_norm_relu,
    flat,
    grid,
    gru,
    linear,
    norm,
    part,
    relu,
    standardise,
)


def residual(w, x, found):
    return x + norm(w, linear(w, "out", found.reshape(-1, *x.shape[1:])))


def sequences(w, x):
    return [each.T for each in np.split(linear(w, "project", flat(x)), 3)]


def dense(q, k, v):
    return softmax(q @ k.T / np.sqrt(q.shape[1]), 1) @ v


def clustered(w, x):
    q, k, v = sequences(w, x)
    bits = q @ w["planes"] > 0
    centres = bits[[number * len(q) // 16 for number in range(16)]]
    for _ in range(10):
        nearest = (bits[:, None] != centres).sum(2).argmin(1)
        for number in set(nearest):
            share = bits[nearest == number].mean(0)
            centres[number] = np.where(share == 0.5, centres[number], share > 0.5)
    return residual(w, x, dense(np.array([q[nearest == each].mean(0) for each in nearest]), k, v).T)


def in_chunks(q, k, v, query_hashes, key_hashes, size, shifts):
    """One softmax over all the keys that a query meets, each counted as often as it is met."""
    meetings, count = np.zeros((len(q), len(k))), -(-len(q) // size)
    for pair in zip(query_hashes, key_hashes, strict=True):
        of_query, of_key = (np.argsort(np.argsort(each, kind="stable")) // size for each in pair)
        meetings += sum((of_query[:, None] + shift) % count == of_key for shift in shifts)
    logits = q @ k.T
    return meetings * np.exp(logits - logsumexp(logits, 1, meetings, keepdims=True)) @ v


def smyrf(w, x):
    q, k, v = sequences(w, x)
    lengths, zeros = [(each**2).sum(1) for each in (q, k)], np.zeros(len(q))
    bound = lengths[0].max() + lengths[1].max()
    long_q, long_k = np.c_[q, zeros, np.sqrt(bound - lengths[0])], np.c_[k, np.sqrt(bound - lengths[1]), zeros]
    hashes = [(each @ w["directions"]).T for each in (long_q, long_k)]
    return residual(w, x, in_chunks(q / np.sqrt(q.shape[1]), k, v, *hashes, 32, [0]).T)


def nlsa(w, x):
    q, v = flat(conv(w, "match", x)).T, linear(w, "value", flat(x)).T
    buckets = max(2, len(q) // 16 + len(q) // 16 % 2)
    hashes = [np.c_[q @ each, -q @ each].argmax(1) for each in w["rotations"][..., : buckets // 2]]
    k = q / np.linalg.norm(q, axis=1, keepdims=True)
    return x + in_chunks(q, k, v, hashes, hashes, 16, [-1, 0, 1]).T.reshape(x.shape) / 10


def rfa(w, x):
    """sin a sin b + cos a cos b is cos(a - b)."""
    q, k, v = sequences(w, x)
    q, k = (each / np.sqrt((each**2).sum(1, keepdims=True) + 1e-6) @ (w["rows"] * w["scale"]).T for each in (q, k))
    kernel = np.cos(q[:, None] - k).sum(2) / 100
    return residual(w, x, (kernel @ v / np.maximum(np.abs(kernel.sum(1, keepdims=True)), 1)).T)


def bayes(w, x):
    return residual(w, x, dense(*sequences(w, x)).T)


def ua(w, x):
    return x * (1 + np.tanh(linear(w, "mean", x.mean((1, 2)))))[:, None, None]


def neighbours(x, side, dilation):
    reach, (height, width) = side // 2 * dilation, x.shape[1:]
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach)])
    return np.array([padded[:, i * dilation :, j * dilation :][:, :height, :width] for i, j in np.ndindex(side, side)])


def span(w, x):
    z = linear(w, "embed", x)
    for number, dilation in enumerate((1, 3, 9)):
        own, around = part(w, f"layers.{number}"), neighbours(z, 3, dilation)
        k, v = (np.einsum("noi,nihw->nohw", own[name], around) for name in ("keys", "values"))
        z = z + (softmax((linear(own, "query", z) * k).sum(1, keepdims=True) / 8, 0) * v).sum(0)
        z = z + relu(conv(own, "convs.4", relu(conv(own, "convs.2", relu(conv(own, "convs.0", z))))))
    return residual(w, x, z)


def tsa(w, x):
    q, k, v = np.split(linear(w, "project", x), 3)
    rows, columns = (dense(q.mean(axis).T, k.mean(axis).T, np.eye(x.shape[3 - axis])) for axis in (2, 1))
    channels = dense(flat(adaptive_pool(q, 4)), flat(adaptive_pool(k, 4)), np.eye(len(q)))
    return residual(w, x, np.einsum("cd,hy,wx,dyx->chw", channels, rows, columns, v, optimize=True))


def picanet(w, x):
    weights = softmax(linear(w, "score", conv(w, "look", x, dilation=2)), 0)
    return residual(w, x, (weights[:, None] * neighbours(linear(w, "value", x), 7, 2)).sum(0))


def abn(w, x):
    unit = part(w, "branch.0")
    inner = norm(unit, conv(unit, "conv2", relu(norm(unit, conv(unit, "conv1", x), "bn1"))), "bn2")
    branch = relu(inner + norm(unit, linear(unit, "downsample.0", x), "downsample.1"))
    return x * (1 + expit(norm(w, conv(w, "conv", conv_norm_relu(w, "maps", norm(w, branch, "branch.1"))))))


def xslot(w, x):
    features = flat(conv_norm_relu(w, "embed", x))
    turns = (flat(np.indices(x.shape[1:])) + 1) / np.array(x.shape[1:])[:, None]
    waves = [(np.cos if i % 2 else np.sin)(2 * np.pi * u / 1e4 ** (i // 2 / 16)) for u in turns for i in range(32)]
    keys, slots = linear(w, "key.4", relu(linear(w, "key.2", relu(linear(w, "key.0", features + waves))))), w["slots"].T
    for _ in range(3):
        update = features @ expit(keys.T @ slots / 8) / 64
        slots = gru(w, update, slots)
    return norm(w, (update.sum(0) - update.sum(0).mean()) / x[0].size, eps=0.01)


def with_waves(v, x):
    angles = np.array([np.pi * k * u for u in grid(x) for k in range(1, 5)])
    return np.concatenate([v, np.sin(angles), np.cos(angles)])


def perceiver(w, x):
    def layer(w, z, source, heads):
        source, asking = affine(w, "source_norm", standardise(source, 0)), affine(w, "norm", standardise(z, 0))
        parts = linear(w, "query", asking), linear(w, "key", source), linear(w, "value", source)
        found = [dense(q.T, k.T, v.T).T for q, k, v in zip(*(np.split(each, heads) for each in parts), strict=True)]
        z = z + linear(w, "out", np.concatenate(found))
        hidden = linear(w, "mlp.1", affine(w, "mlp.0", standardise(z, 0)))
        return z + linear(w, "mlp.3", hidden * (1 + erf(hidden / np.sqrt(2))) / 2)

    latents = layer(part(w, "read"), w["latents"][0].T, with_waves(flat(x), x), 1)
    latents = layer(part(w, "think"), latents, latents, 4)
    return linear(w, "out", layer(part(w, "answer"), w["query"][0].T, latents, 1)[:, 0])


def gaussian(w, x):
    row, column, width = expit(linear(w, "locate", adaptive_pool(linear(w, "maps", x), 4).ravel()))
    return flat(x) @ softmax(-((grid(x)[0] - row) ** 2 + (grid(x)[1] - column) ** 2) / (0.1 * width + 1e-5))


def s3ta(w, x):
    key, value = (with_waves(each, x) for each in np.split(flat(x), [len(x) // 8]))
    state = memory = np.zeros(2 * len(x))
    for _ in range(2):
        answers = np.concatenate([value @ softmax(query @ key) for query in np.split(linear(w, "ask", state), 4)])
        sums = w["lstm.weight_ih"] @ relu(linear(w, "hear", answers)) + w["lstm.weight_hh"] @ state
        enter, keep, new, show = np.split(sums + w["lstm.bias_ih"] + w["lstm.bias_hh"], 4)
        memory = expit(keep) * memory + expit(enter) * np.tanh(new)
        state = expit(show) * np.tanh(memory)
    return linear(w, "out", state)


def sap(w, x):
    vectors = [x.mean((1, 2))]
    for mask, side in zip(w["masks.weight"][:, :, 0, 0], (3, 5, 7), strict=True):
        means = flat(neighbours(x, side, 1).sum(0) / neighbours(np.ones_like(x), side, 1).sum(0))
        vectors.append(means @ softmax(mask @ means))
    logits = linear(w, "fc2", relu(norm(w, linear(w, "fc1", sum(vectors)))))
    return (softmax(logits.reshape(4, -1), 0) * vectors).sum(0)
