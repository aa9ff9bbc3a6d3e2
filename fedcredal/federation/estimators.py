"""A fitted scikit-learn model's outputs, in the form that a study takes."""

from typing import Any

from fedcredal.errors import InputError
from fedcredal.federation.scoring import output_columns
from fedcredal.federation.study import PROTOTYPE, Study
from fedcredal.inputs import models
from fedcredal.types import Floats


def model_outputs(study: Study, model: Any, features: Any) -> Floats:
    """What `release`, `audit` and a predictor's methods take, from a model and its input.

    A classifier's `classes_` are matched to the study's classes by name. `normalized` takes a
    pair of regressors (prediction, scale), and `cqr` a pair (lower, upper). Pipelines work too.
    """
    if study.classes:
        return models.probabilities(model, features, study.classes)
    if study.score == PROTOTYPE:
        raise InputError("a `prototype` study takes the features themselves, and no model")
    return models.predictions(model, features, output_columns(study) or ("prediction",))
