"""Choosing the images to score where the data set has no split for that."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from bp_zoo.data.copies import exact_copies, near_copies
from bp_zoo.data.image_set import ImageSet

SHARE = 0.2


def clusters_of(images: ImageSet, *, near: bool) -> list[list[int]]:
    """Return the indices of images that must stay together: a group, with the copies of its images."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and `predict` has no use for it

    links = exact_copies(images).tolist() + (
        near_copies(images.fingerprints, images.fingerprints).tolist() if near else []
    )
    first_of_group: dict[str, int] = {}
    links += [[i, first_of_group.setdefault(group, i)] for i, group in enumerate(images.groups) if group]
    linked = DisjointSet(index for link in links for index in link)
    for one, other in links:
        linked.merge(one, other)
    return [[i] for i in range(len(images)) if i not in linked] + [sorted(subset) for subset in linked.subsets()]


def clusters_by_hash(images: ImageSet) -> list[list[int]]:
    """Return format 1's clusters, which are the copies within one class."""
    clusters = defaultdict(list)
    for index, labelled in enumerate(images.hashes.tolist()):
        clusters[labelled].append(index)
    return list(clusters.values())


def held_out(images: ImageSet, clusters: list[list[int]]) -> NDArray[np.bool_]:
    """Return a mask of about a fifth of each class's distinct images, in whole clusters, and never a whole class.

    Clusters are taken in the order of their hashes, so the choice is the same under any file names.
    """
    hashes, labels = images.hashes.tolist(), images.labels.tolist()
    distinct = dict(zip(hashes, labels, strict=True))
    total = Counter(distinct.values())
    goal = {label: max(round(SHARE * count), min(count - 1, 1)) for label, count in total.items()}
    taken: Counter[int] = Counter()
    held = np.zeros(len(images), bool)

    def counts(cluster: list[int]) -> Counter[int]:
        return Counter(distinct[each] for each in {hashes[i] for i in cluster})

    def take(cluster: list[int], added: Counter[int]) -> None:
        if all(taken[label] + count < total[label] for label, count in added.items()):
            taken.update(added)
            held[cluster] = True

    clusters = sorted(clusters, key=lambda cluster: sum({hashes[i] for i in cluster}) % 2**64)
    for cluster in clusters:
        added = counts(cluster)
        miss_now = sum(abs(taken[label] - goal[label]) for label in added)
        if sum(abs(taken[label] + count - goal[label]) for label, count in added.items()) < miss_now:
            take(cluster, added)
    for cluster in sorted(clusters, key=len):  # for the classes whose groups are all far larger than a fifth
        if any(not taken[labels[i]] for i in cluster):
            take(cluster, counts(cluster))
    return held


def fold_numbers(images: ImageSet, clusters: list[list[int]], folds: int) -> NDArray[np.int64]:
    """Return each image's fold, from 1: whole clusters, with every class spread as evenly as they allow.

    Each cluster, largest first and then by hash, joins the fold that holds least of its classes. Folds are part of a
    stored run's identity, so they must not change with a release of scikit-learn.
    """
    hashes, totals = images.hashes.tolist(), np.bincount(images.labels)
    counts, sizes, numbers = np.zeros((folds, len(totals))), np.zeros(folds), np.empty(len(images), np.int64)
    for cluster in sorted(clusters, key=lambda cluster: (-len(cluster), sum({hashes[i] for i in cluster}) % 2**64)):
        labels, added = np.unique(images.labels[cluster], return_counts=True)
        fold = np.lexsort((sizes, (counts[:, labels] * added / totals[labels] ** 2).sum(1)))[0]
        counts[fold, labels] += added
        sizes[fold] += len(cluster)
        numbers[cluster] = fold + 1
    return numbers
