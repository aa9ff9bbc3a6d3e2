"""The four tasks behind docs/simulations.md, each as the arguments that `sweep` takes."""

from pathlib import Path
from typing import Any

import numpy as np

from fedcredal import Study
from fedcredal.experiments import demo, flights
from fedcredal.experiments.splits import Split

OUTCOMES = ["dead", "dependent", "not recovered", "recovered"]
# A well-trained model is right on over 90% of digits, so its top label alone would cover.
TRAINING_IMAGES = 200


def delay() -> dict[str, Any]:
    return {"study": demo.study_for("delay"), "table": flights.table("delay")}


def bands() -> dict[str, Any]:
    return {"study": demo.study_for("bands"), "table": flights.table("bands")}


def stroke(path: Path) -> dict[str, Any]:
    """`path` is a table with `site`, `label` and a probability for each of OUTCOMES."""
    study = Study(name="Outcome after a stroke", score="lac", classes=OUTCOMES, epsilon=1)
    return {"study": study, "table": path}


def digits(path: Path) -> dict[str, Any]:
    """`path` is MNIST as an .npz file with `x_train` and `y_train`."""
    from sklearn.linear_model import LogisticRegression

    with np.load(path) as mnist:
        labels = mnist["y_train"]
        images = mnist["x_train"].reshape(len(labels), -1) / 255
    model = LogisticRegression(max_iter=1000).fit(
        images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES]
    )
    table = dict(enumerate(model.predict_proba(images[TRAINING_IMAGES:]).T))
    return {
        "study": Study(name="Digits with label skew", score="lac", classes=range(10), epsilon=1),
        "table": table | {"label": labels[TRAINING_IMAGES:]},
        "split": Split("label-skew", concentration=0.5),
        "sites": 10,
        "rows": 2_000,
    }
