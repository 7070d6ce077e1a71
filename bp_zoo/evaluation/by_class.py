"""Each image's prediction, and the scores that weigh every class alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bp_zoo.data.image_set import ImageSet
from bp_zoo.evaluation.scoring import top_k
from bp_zoo.schema.score import ClassScores
from bp_zoo.utils.files import write_text
from bp_zoo.utils.text import spreadsheet


@dataclass(frozen=True)
class Predictions:
    """Columns with a value for each image."""

    labels: NDArray[np.int64]
    ranks: NDArray[np.int64]  # of the label, as `label_ranks` gives it
    predicted: NDArray[np.int64]
    probability: NDArray[np.float32]  # of the predicted class
    leaning: NDArray[np.float32] | None  # with two classes: the second's logit less the first's

    @classmethod
    def by_frequency(cls, train: ImageSet, test: ImageSet) -> "Predictions":
        """Return what guessing gives: the training images' commonest class, for every image."""
        shares = np.bincount(train.labels, minlength=len(train.classes)) / len(train)
        order, count = np.argsort(-shares, kind="stable"), len(test)
        ranks, leaning = np.argsort(order)[test.labels], np.zeros(count, np.float32) if len(order) == 2 else None
        return cls(test.labels, ranks, np.full(count, order[0]), np.full(count, shares.max(), np.float32), leaning)

    def by_class(self) -> ClassScores:
        """Return the mean recall of the scored classes, the mean F1 of those scored or predicted, and the AUC."""
        from sklearn.metrics import f1_score, recall_score, roc_auc_score  # slow to import

        present = np.unique(self.labels)
        recall = recall_score(self.labels, self.predicted, labels=present, average="macro")
        f1 = f1_score(self.labels, self.predicted, average="macro", zero_division=0)
        auc = roc_auc_score(self.labels, self.leaning) if self.leaning is not None and len(present) == 2 else None
        return ClassScores(
            balanced_accuracy=round(100 * float(recall), 4),
            macro_f1=round(100 * float(f1), 4),
            auc=None if auc is None else round(100 * float(auc), 4),
        )

    def scores(self) -> dict[str, float | None]:
        """Return every metric's value."""
        by_class = cast(dict[str, float | None], self.by_class())
        return {"top1": top_k(self.ranks, 1), "top5": top_k(self.ranks, 5), **by_class}

    def write(self, path: Path, images: ImageSet) -> None:
        names = np.array(images.classes, object)
        table = pd.DataFrame({"file": images.files, "label": names[self.labels], "predicted": names[self.predicted]})
        table = table.map(spreadsheet).assign(probability=self.probability).sort_values("file", kind="stable")
        write_text(path, table.to_csv(index=False, float_format="%.6f", lineterminator="\n"))
