"""A `threshold_range` around thresholds that are public."""

import numpy as np
from scipy.special import expit, logit

from fedcredal.errors import InputError
from fedcredal.study.study import Study
from fedcredal.types import Floats


def range_around(study: Study, thresholds: Floats) -> tuple[float, float]:
    """Wide enough for other sites to differ by about half."""
    finite = thresholds[np.isfinite(thresholds)]
    if not finite.any():
        raise InputError("its thresholds are unbounded or 0, so they give no `threshold_range`")
    ends = np.array([finite.min(), finite.max()])
    if study.scoring.domain == "unit":
        low, high = 1 - expit(-logit(ends.clip(1e-3, 1 - 1e-9)) + np.array([0.7, -0.7]))
        return 1 - float(f"{1 - low:.2g}"), 1 - float(f"{1 - high:.2g}")
    low, high = ends * [0.6, 1.7] if ends[0] > 0 else ends + np.abs(ends).max() * np.array([-1, 1])
    return float(f"{low:.2g}"), float(f"{high:.2g}")


def prediction_range_of(predictions: Floats, labels: Floats) -> tuple[float, float]:
    """In round numbers. If the predictions hardly vary, the labels say how wide it is."""
    for values in (predictions, labels, labels[0] + np.array([-1.0, 1.0])):
        low, high = np.quantile(values, [0.01, 0.99])
        if high - low > 0.05 * np.quantile(np.abs(labels - predictions), 0.9):
            break
    digits = 1 - int(np.floor(np.log10(high - low)))
    return round(float(low), digits), round(float(high), digits)
