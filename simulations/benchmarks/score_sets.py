"""Populations of real scores, from which calibration sets of any size can be drawn."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict

import fedcredal as fc
from fedcredal.experiments import flights
from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.federation.methods import method_for


@dataclass(frozen=True)
class ScoreSet:
    """The continuous distribution that interpolates real scores, so coverage is known exactly."""

    name: str
    quantiles: np.ndarray
    class_scores: np.ndarray | None = None

    @property
    def _shares(self):
        return np.linspace(0, 1, len(self.quantiles))

    def draw(self, rows, generator):
        return np.interp(np.sort(generator.random(rows)), self._shares, self.quantiles)

    def coverage(self, thresholds):
        return np.interp(thresholds, self.quantiles, self._shares)

    def size(self, thresholds):
        """The interval's width, or the mean number of classes with the top one included."""
        if self.class_scores is None:
            return 2 * np.asarray(thresholds)
        others = np.sort(np.sort(self.class_scores, axis=1)[:, 1:], axis=None)
        return 1 + np.searchsorted(others, thresholds, "right") / len(self.class_scores)

    @property
    def top(self):
        """The baseline's public range ends here: for regression, at the true largest residual."""
        return self.quantiles[-1] if self.class_scores is None else 1.0

    def releaser(self, rows, **keys):
        """The product's mechanism as (scores, generator) -> contour, or None if it refuses."""
        classes = None if self.class_scores is None else range(self.class_scores.shape[1])
        study = fc.Study(score="lac" if classes else "absolute", classes=classes, **keys)
        if method := method_for(study, rows):
            return lambda scores, generator: method.draw(scores, SeededNoise(generator)).contour()
        return None


def score_sets(stroke, mnist):
    def regression(name, predictions, labels):
        return ScoreSet(name, _quantiles(np.abs(labels - np.ravel(predictions))))

    def classification(name, proba, labels):
        return ScoreSet(name, _quantiles(1 - proba[np.arange(len(labels)), labels]), 1 - proba)

    def from_table(name, frame, classes):
        labels = [classes.index(label) for label in frame["label"]]
        return classification(name, frame.select(classes).to_numpy(), labels)

    delay, (x, y) = flights.table("delay"), load_diabetes(return_X_y=True)
    sets = [
        regression("flight delays", delay["prediction"].to_numpy(), delay["label"].to_numpy()),
        from_table("flight bands", flights.table("bands"), list(flights.BANDS)),
        regression("diabetes", cross_val_predict(Ridge(0.1), x, y), y),
    ]
    if stroke:
        frame = pl.read_csv(stroke)
        sets.append(from_table("stroke", frame, sorted(set(frame["label"]))))
    if mnist:
        data = np.load(mnist)
        train, test = (data[key].reshape(-1, 784) / 255 for key in ("x_train", "x_test"))
        model = LogisticRegression(max_iter=500).fit(train[:5000], data["y_train"][:5000])
        sets.append(classification("MNIST", model.predict_proba(test), data["y_test"]))
    return sets


def _quantiles(scores):
    return np.quantile(scores, np.linspace(0, 1, min(len(scores) // 4, 2000) + 1))
