"""A fitted scikit-learn model's outputs, in the form that a study takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedcredal.data import arrays
from fedcredal.data.names import class_places, name_of
from fedcredal.errors import InputError
from fedcredal.study.layout import enough_alone
from fedcredal.study.study import Study
from fedcredal.types import Floats


def model_outputs(study: Study, model: Any, features: Any) -> Floats:
    """Run a scikit-learn model, and arrange its outputs for a study.

    Parameters
    ----------
    study : Study
    model : a fitted classifier, regressor or pipeline
        A classifier's `classes_` are matched to the study's by name, and a class that it never
        saw gets probability 0. `normalized` takes a pair of regressors (prediction, scale), and
        `cqr` a pair (lower, upper), or with a `side` that one alone.
    features : whatever the model takes, with one row for each case

    Returns
    -------
    ndarray of shape (rows, classes or outputs)
        What `release`, `audit` and a predictor's methods take.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> model = DummyClassifier().fit([[0]] * 4, ["cold", "cold", "cold", "flu"])
    >>> model_outputs(Study(score="lac", classes=["flu", "cold"], epsilon=1), model, [[0]])
    array([[0.25, 0.75]])
    """
    if not study.task.tabular or study.outputs:
        raise InputError("with masks or `outputs`, run the model yourself, and pass on its outputs")
    if classes := study.task.classes:
        return _class_probabilities(model, features, classes)
    if study.classes:
        return _tag_probabilities(model, features, study.classes)
    if not study.scoring.labelled:
        raise InputError(f"a `{study.score}` study takes the features themselves, and no model")
    return _predictions(study, model, features)


def _class_probabilities(model: Any, features: Any, classes: Sequence[Any]) -> Floats:
    """(rows, classes) in the order of `classes`. A class that the model never saw gets 0."""
    if not hasattr(model, "predict_proba"):
        if hasattr(model, "get_params") and hasattr(model, "decision_function"):
            raise InputError(
                f"a {type(model).__name__} gives no probabilities (predict_proba). "
                "Wrap it in scikit-learn's CalibratedClassifierCV"
            )
        raise _not_needed(model, "classifier", "one probability for each class, not logits")
    if not hasattr(model, "classes_"):
        raise InputError(f"the {type(model).__name__} has no `classes_`: fit it first")
    known = class_places(classes)
    seen = [name_of(label) for label in model.classes_]
    if strangers := [name for name in seen if name not in known]:
        raise InputError(
            f"the model's class {strangers[0]!r:.60} is not among the study's classes "
            f"({', '.join(map(name_of, classes[:12]))})"
        )
    given = arrays.matrix(np.asarray(model.predict_proba(features)), seen)
    ordered = np.zeros((len(given), len(classes)))
    ordered[:, [known[name] for name in seen]] = given
    return ordered


def _tag_probabilities(model: Any, features: Any, classes: Sequence[Any]) -> Floats:
    """(rows, classes), from a multi-label classifier that was fitted on the classes in order."""
    if not hasattr(model, "predict_proba"):
        raise _not_needed(model, "classifier", "one probability for each class")
    given = model.predict_proba(features)
    if isinstance(given, list):  # Each class has a (rows, 2) array of its own.
        if any(pair.shape[1] != 2 for pair in given):
            raise InputError("the model saw a class always, or never. Pass on its probabilities")
        given = np.column_stack([pair[:, 1] for pair in given])
    return arrays.matrix(given, classes)


def _predictions(study: Study, model: Any, features: Any) -> Floats:
    """(rows, columns), from one regressor for each column, or one that predicts them all."""
    columns = study.scoring.columns or ("prediction",)
    models = model if isinstance(model, tuple | list) else [model]
    for each in models:
        if not hasattr(each, "predict") or hasattr(each, "classes_"):
            raise _not_needed(each, "regressor", ", ".join(columns[:12]))
    values = np.column_stack([np.asarray(each.predict(features)) for each in models])
    if enough_alone(study) and values.shape[1] == 1:
        values = values.repeat(len(columns), axis=1)
    if values.shape[1] != len(columns):
        raise InputError(
            f"the model must predict {', '.join(columns[:12])}, but its outputs have shape "
            f"{values.shape}. Give a tuple with one fitted regressor for each. For several "
            "targets, list them in the study's `targets`"
        )
    return arrays.matrix(values, columns)


def _not_needed(model: Any, kind: str, wanted: str) -> InputError:
    return InputError(
        f"model_outputs takes a scikit-learn {kind}, not a {type(model).__name__}. With any other "
        f"model, leave model_outputs out: run it yourself, and pass on its outputs ({wanted})"
    )
