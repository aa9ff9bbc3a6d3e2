"""Populations of real scores, from which calibration sets of any size can be drawn."""

from dataclasses import dataclass

import numpy as np
from real_tables import table
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict

import fedcredal as fc
from fedcredal.experiments import flights
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.study.schemes.scheme import Size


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

    @property
    def top(self):
        """The baseline's public range ends here: for regression, at the true largest residual."""
        return self.quantiles[-1] if self.class_scores is None else 1.0

    def releaser(self, rows, **keys):
        """The product's mechanism as (scores, generator) -> contour, or None if it refuses."""
        classes = None if self.class_scores is None else range(self.class_scores.shape[1])
        study = fc.Study(score="lac" if classes else "absolute", classes=classes, **keys)
        if method := study.scheme.method(size := Size(rows, study.epsilon), size):
            return lambda scores, generator: method.draw(scores, SeededNoise(generator)).contour()
        return None


def score_sets():
    def regression(name, predictions, labels):
        return ScoreSet(name, _quantiles(np.abs(np.ravel(labels) - np.ravel(predictions))))

    def classification(name, proba, labels):
        return ScoreSet(name, _quantiles(1 - proba[np.arange(len(labels)), labels]), 1 - proba)

    delay, bands, earnings = flights.table("delay"), flights.table("bands"), table("earnings")
    (x, y), (images, digits) = load_diabetes(return_X_y=True), load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=500).fit(images[:200] / 16, digits[:200])
    band = [flights.BANDS.index(label) for label in bands["label"]]
    return [
        regression("flight delays", delay["prediction"], delay["label"]),
        classification("flight bands", bands.select(flights.BANDS).to_numpy(), band),
        regression("diabetes", cross_val_predict(Ridge(0.1), x, y), y),
        regression("earnings", earnings["prediction"], earnings["label"]),
        classification("digits", model.predict_proba(images[200:] / 16), digits[200:]),
    ]


def _quantiles(scores):
    return np.quantile(scores, np.linspace(0, 1, min(len(scores) // 4, 2000) + 1))
