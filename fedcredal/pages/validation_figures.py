"""Figures of how a model's risks compare with what happened."""

import numpy as np
from matplotlib.figure import Figure

from fedcredal.pages.style import FAINT, INK, LOOKS, canvas, legend
from fedcredal.server.validation import Validation

_SIZE = 3.1, 4.0
_BLUE = LOOKS["superset"]["color"]


def calibration(validation: Validation) -> Figure:
    """Each band is a box, as wide as its probabilities and as high as its rate's interval."""
    known = [band for band in validation.bands if band.rate.high - band.rate.low < 1]
    left, right, value, low, high = (
        np.array([(band.low, band.high, *band.rate) for band in known]).reshape(-1, 5).T
    )
    with canvas(*_SIZE) as (figure, axes):
        axes.bar(left, high - low, right - left, low, align="edge", color=_BLUE, alpha=0.2)
        axes.hlines(value, left, right, color=_BLUE, linewidth=2, label="Observed")
        axes.plot([0, 1], [0, 1], color=INK, linewidth=1, linestyle="--", label="As the model says")
        axes.set(xlim=(0, 1), ylim=(0, 1.01))
        axes.set_xlabel("The model's risk" if validation.binary else "The top class's probability")
        axes.set_ylabel("Share that are cases" if validation.binary else "Share that are right")
        legend(figure)
    return figure


def decision_curve(validation: Validation) -> Figure:
    """The net benefit of acting from each edge up, beside that of acting on all or on none."""
    edges, prevalence = list(validation.net_benefit), validation.prevalence.value
    value, low, high = 100 * np.array(list(validation.net_benefit.values())).T
    risks = np.linspace(0, min(1.05 * edges[-1], 0.999), 200)
    everyone = 100 * (prevalence - (1 - prevalence) * risks / (1 - risks))
    top = 1.1 * max(100 * prevalence, value.max(), 0.1)
    with canvas(*_SIZE) as (figure, axes):
        axes.fill_between(edges, low, high, color=_BLUE, alpha=0.2, linewidth=0)
        axes.plot(edges, value, color=_BLUE, marker=".", label="The model")
        axes.plot(risks, everyone, color=FAINT, label="Act on all")
        axes.axhline(0, color=INK, linewidth=1, linestyle="--", label="On none")
        axes.set(xlabel="Risk from which to act", xlim=(0, risks[-1]))
        axes.set(ylabel="Net benefit, in 100 rows", ylim=(-0.2 * top, top))
        legend(figure, columns=3)
    return figure
