"""The linear probe: logistic regression on frozen features, from which a new classifier starts.

A random classifier would send large, meaningless gradients into the pretrained features.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from bp_zoo.utils.machine import true_fp32

MAX_IMAGES = 20_000
VARIANCE = 0.1  # the features' mean variance under scikit-learn's default penalty, which sets the penalty's strength
UNSEEN = -20.0  # the logit of a class that has no training image


def can_probe(model: Any) -> bool:
    """Return whether the classifier is one linear map of one vector."""
    classifier = model.get_classifier()
    return isinstance(classifier, nn.Linear) and classifier.bias is not None


@torch.no_grad()
def start_from_probe(model: Any, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Fit the model's classifier to its features of normalised images with their labels."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    classifier, seen, labels = model.get_classifier(), [], []
    with classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1))), true_fp32():
        for images, own in batches:
            model.eval()(images)
            labels.append(own)
    features = torch.cat(seen).cpu().double().numpy()
    mean, scale = features.mean(0), max(float(np.sqrt(features.var(0).mean() / VARIANCE)), 1e-12)
    with threadpool_limits(1):  # so that the last bits do not follow the machine's cores
        fit = LogisticRegression(max_iter=1000).fit((features - mean) / scale, torch.cat(labels).cpu().numpy())
    weight, bias = fit.coef_ / scale, fit.intercept_ - fit.coef_ @ mean / scale
    if len(fit.classes_) == 2:  # scikit-learn gives one row, for the difference of the two logits
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    classifier.weight.zero_()
    classifier.bias.fill_(UNSEEN)
    classifier.weight[fit.classes_] = torch.from_numpy(weight).to(classifier.weight)
    classifier.bias[fit.classes_] = torch.from_numpy(bias).to(classifier.bias)
