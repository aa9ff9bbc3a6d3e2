"""Rows that could only give a useless release, whatever noise is drawn.

These checks read outputs and labels. So they take a study that the site itself has agreed to, and
never a server's variant of it. A refusal has no noise: a server that sees one learns that the table
is not usable for the agreed study.
"""

import warnings

import numpy as np

from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.schemes.scheme import Stratum
from fedcredal.site.feasibility import least_rows
from fedcredal.site.person_weights import pick_chances
from fedcredal.site.rows import SiteRows
from fedcredal.study.layout import enough_alone
from fedcredal.study.scoring import Scorer
from fedcredal.study.study import Study
from fedcredal.types import Bools, Floats

_TELLING_ROWS = 50
_RARE = 0.25
# A stratum with this part of the rows that a release needs gets no bound, all but surely.
_HOPELESS = 0.25


def check_usable(
    study: Study, site: str, rows: SiteRows, scorer: Scorer | None = None, *, attended: bool = True
) -> None:
    """Checks that one row could tip, such as of a stratum's size, are only for an operator."""
    strata, task = study.strata, study.task_with(scorer)
    task.check_function(rows.outputs, rows.labels)
    if attended and (caution := task.check_useful(rows.outputs, rows.labels)):
        warnings.warn(caution, FedcredalWarning, stacklevel=5)
    if not (study.private and strata.divided):
        return
    if (classes := strata.classes) and enough_alone(study) and len(classes.listed) == 1:
        outcome = int(classes.positions.argmax())
        _check_risks(
            classes.listed[0], rows.outputs[:, outcome], np.asarray(rows.labels) == outcome
        )
    if not attended or study.roster.pool_of(site) or (strata.missing_guess and len(strata) > 2):
        return
    # With several rows a person, each counts for the chance that it is the one picked.
    counts = np.bincount(rows.strata(study) + 1, pick_chances(task, rows), len(strata) + 1)[1:]
    least = least_rows(study.scheme, study.roster.epsilon_at(site)) or 0
    for stratum, count in zip(strata.listed, counts, strict=True):
        if least <= rows.size and count < _HOPELESS * stratum.share * least:
            kind = f" of the {strata.noun} {stratum.name!r}" if stratum.name else ""
            kind += " with a true label" if strata.labelled else ""
            raise InputError(
                f"site {site!r} has {count:,.0f} {study.units}{kind}, where the study expects "
                f"about {stratum.share * rows.size:,.0f}."
                " Its release would make the region unbounded for everyone. Nothing was spent. "
                "Check the table, or have the site put in a pool (`pools`), or left out"
            )


def _check_risks(outcome: Stratum, risks: Floats, has_it: Bools) -> None:
    if len(risks) < _TELLING_ROWS:
        return
    name = repr(outcome.name)
    if ((risks == 0) | (risks == 1)).all() and (
        risks[has_it] == 0
    ).sum() > outcome.alpha * has_it.sum():
        raise InputError(
            f"every risk of {name} is 0 or 1, so these are the model's classes, and a cut-off "
            "would flag everyone. Nothing was spent. Give its probabilities (predict_proba)"
        )
    if outcome.share <= _RARE and has_it.mean() < 0.5 and (high := (risks >= 0.5).mean()) > 0.95:
        raise InputError(
            f"{high:.0%} of the risks of {name} are 0.5 or more, but `class_shares` says that "
            f"{outcome.share:.1%} of rows have it. Is this the probability of the predicted class, "
            f"or of the other one? Nothing was spent. Give the probability of {name}. If it is "
            "that, the model needs recalibrating to the real share, at every site"
        )
