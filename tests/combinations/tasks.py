"""Each kind of prediction as a user meets it: its keys, some rows, and what covering them means."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

CLASSES = ["flu", "cold", "sepsis"]
DAYS = {"mon": 1.0, "tue": 2.0}
HORIZON = 90
GROUPS = ["female", "male"]
SITES = {"north": 1.0, "south": 1.3, "isle": 1.0}
"""How hard each site's rows are."""


@dataclass(frozen=True)
class Task:
    """`draw(generator, hardness)` gives named outputs and labels, with one row for each hardness.

    `covered(predictor, outputs, labels, group)` gives each row's coverage, from 0 to 1, or NaN if
    it has no true label. Several labels a row are a dict of columns.
    """

    keys: dict
    draw: Callable
    covered: Callable
    scorer: Callable | None = None

    def table(self, site, rows, seed=0, drift=1):
        """Men, and the south, are harder: a rule that ignored them would be short there."""
        generator = np.random.default_rng([seed, *site.encode()])
        male = generator.integers(0, 2, rows)
        outputs, labels = self.draw(generator, drift * SITES[site] * (1 + male))
        return Table(outputs, labels, np.array(GROUPS)[male], f"{site} {seed}")


@dataclass(frozen=True)
class Table:
    outputs: dict | np.ndarray
    labels: dict | np.ndarray | None
    group: np.ndarray
    name: str

    def extras(self, study):
        """The further columns that this study needs. One person in four has a second row."""
        columns = {"group": self.group} if study.groups else {}
        if study.unit == "person":
            people = range(len(self.group))
            columns["person"] = [f"{self.name} {row * 4 // 5}" for row in people]
        return columns

    def columns(self, study):
        outputs = self.outputs if isinstance(self.outputs, dict) else {"prediction": self.outputs}
        labels = self.labels if isinstance(self.labels, dict) else {"label": self.labels}
        return outputs | ({} if self.labels is None else labels) | self.extras(study)


def classified(generator, hardness):
    """Sepsis is the hardest class. With much drift, the true class is the least likely."""
    labels = generator.integers(0, 3, len(hardness))
    logits = generator.normal(size=(len(labels), 3))
    logits[np.arange(len(labels)), labels] += 3.5 - hardness - (labels == 2)
    weights = np.exp(logits)
    outputs = weights / weights.sum(axis=1, keepdims=True)
    return dict(zip(CLASSES, outputs.T, strict=True)), np.array(CLASSES)[labels]


def often_sure(generator, hardness):
    """Even the hardest rows get some answers."""
    return classified(generator, hardness / 2)


def as_logits(generator, hardness):
    outputs, labels = classified(generator, hardness)
    return {name: np.log(column) + 3 for name, column in outputs.items()}, labels


def scanned(generator, hardness, shape=(2, 3)):
    """Some cases have no true pixel."""
    true = generator.random((*shape, len(hardness))) < 0.45
    return expit(generator.normal(size=true.shape) + true * (4 - hardness) - 1).T, true.T


def tagged(generator, hardness):
    outputs, true = scanned(generator, hardness, [len(CLASSES)])
    labels = {f"label_{name}": column for name, column in zip(CLASSES, true.T, strict=True)}
    return dict(zip(CLASSES, outputs.T, strict=True)), labels


def forecast(generator, hardness):
    days = {day: measured(generator, hardness * scale) for day, scale in DAYS.items()}
    outputs = {f"prediction_{day}": own["prediction"] for day, (own, _) in days.items()}
    return outputs, {f"label_{day}": labels for day, (_, labels) in days.items()}


def priced(generator, hardness):
    predictions = generator.uniform(1, 10, len(hardness))
    factors = np.exp(generator.normal(0, hardness / 8).clip(-4, 4))
    return {"prediction": predictions}, predictions * factors


def followed(generator, hardness):
    """Follow-up ends at the horizon, and one in a hundred is lost halfway."""
    predictions = generator.uniform(1, 100, len(hardness))
    times = predictions + generator.normal(0, hardness / 2)
    ends = np.where(generator.random(len(times)) < 0.01, times / 2, HORIZON).clip(0, HORIZON)
    return {"prediction": predictions, "censored": ends < times}, times.clip(0, ends)


def measured(generator, hardness):
    predictions = generator.uniform(1, 10, len(hardness))
    return {"prediction": predictions}, predictions + generator.normal(0, hardness / 2)


def located(generator, hardness):
    return dict(zip("uv", generator.normal(0, hardness / 4, (2, len(hardness))), strict=True)), None


def in_set(predictor, outputs, labels, group):
    return predictor.predict_set(outputs, group=group)[labels[:, None] == np.array(CLASSES)]


def answered_rightly(predictor, outputs, labels, group):
    single = predictor.predict_set(outputs, group=group).sum(axis=1) == 1
    return np.where(single, in_set(predictor, outputs, labels, group), np.nan)


def in_interval(predictor, outputs, labels, group):
    lower, upper = predictor.predict_interval(outputs, group=group).T
    return (lower <= labels) & (labels <= upper)


def in_time(predictor, outputs, labels, group):
    lower, upper = predictor.predict_interval(outputs, group=group).T
    return (lower <= labels) & (np.where(outputs["censored"], HORIZON, labels) <= upper)


def in_every_interval(predictor, outputs, labels, group):
    lower, upper = predictor.predict_interval(outputs, group=group).T
    true = np.array(list(labels.values()))
    return ((lower <= true) & (true <= upper)).all(axis=0)


def recalled(predictor, outputs, labels, group):
    true = np.column_stack(list(labels.values())) if isinstance(labels, dict) else labels
    found, within = predictor.predict_set(outputs, group=group) & true, tuple(range(1, true.ndim))
    with np.errstate(invalid="ignore"):
        return found.sum(axis=within) / true.sum(axis=within)


def not_lost(predictor, outputs, labels, group):
    thresholds = predictor.threshold()
    own = thresholds if group is None else np.where(group == GROUPS[0], *thresholds)
    return 1 - excess(outputs["prediction"], labels, own)


def excess(outputs, labels, thresholds):
    return np.clip(distance(outputs, labels) - thresholds, 0, 1)


def plausible(predictor, outputs, labels, group):
    return predictor.contour(outputs, labels[:, None], group=group)[:, 0] > predictor.study.alpha


def no_outlier(predictor, outputs, labels, group):
    return predictor.p_values(outputs) > predictor.study.alpha


def log_ratio(outputs, labels):
    return np.log(outputs.max(axis=1) / outputs[np.arange(len(labels)), labels])


def distance(outputs, labels):
    return np.abs(outputs.ravel() - labels)


# The names are those in the table of refusals in docs/study.md.
TASKS = {
    "class scores": Task({"score": "nll", "classes": CLASSES}, classified, in_set),
    "interval scores": Task({"score": "absolute"}, measured, in_interval),
    "your own class score": Task(
        {"score": "custom:log_ratio", "classes": CLASSES}, classified, in_set, log_ratio
    ),
    "your own numeric score": Task({"score": "custom:distance"}, measured, plausible, distance),
    "prototype": Task(
        {"score": "prototype", "features": ["u", "v"], "radius": 3}, located, no_outlier
    ),
    "precision": Task({"score": "precision", "classes": CLASSES}, often_sure, answered_rightly),
    "logits": Task({"score": "nll", "classes": CLASSES, "outputs": "logits"}, as_logits, in_set),
    "tags": Task({"score": "recall", "classes": CLASSES}, tagged, recalled),
    "masks": Task({"score": "recall"}, scanned, recalled),
    "targets": Task({"score": "absolute", "targets": DAYS}, forecast, in_every_interval),
    "horizon": Task({"score": "absolute", "horizon": HORIZON}, followed, in_time),
    "ratio": Task({"score": "ratio"}, priced, in_interval),
    "your own loss": Task({"score": "loss:excess"}, measured, not_lost, excess),
}
