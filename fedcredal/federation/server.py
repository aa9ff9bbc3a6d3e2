"""The server's step: releases in, one predictor out."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.federation.admission import check_releases
from fedcredal.federation.combination import bounds, members
from fedcredal.federation.pooling import least_pooled_rows
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.releases import Release
from fedcredal.federation.scoring import Scorer
from fedcredal.federation.study import Study, check_study


def aggregate(
    study: Study,
    releases: Iterable[Release],
    *,
    without: Sequence[str] = (),
    scorer: Scorer | None = None,
) -> Predictor:
    """Take the hull of the sites' credal sets. Its regions cover 1 - alpha at every site.

    Every site that the study expects must be there, or be named in `without`: the predictor
    records those sites, and promises nothing for them.
    """
    check_study(study)
    if isinstance(releases, Release | Mapping):
        raise InputError("give the releases as a list")
    missing = tuple(sorted({without} if isinstance(without, str) else set(without)))
    given = tuple(releases)
    check_releases(study, given, missing)
    given = tuple(sorted(given, key=lambda release: release.site))
    predictor = Predictor(study, given, bounds(study, members(study, given)), missing, scorer)
    if study.private and study.guarantee == "pooled":
        rows, needed = sum(release.rows for release in given), least_pooled_rows(study, len(given))
        if rows < needed:
            warnings.warn(
                f"the region may be far too wide: the sites have {rows:,} rows in all, and "
                f"`pooled` needs {needed:,} at epsilon = {study.epsilon:g}",
                FedcredalWarning,
                stacklevel=2,
            )
    for bound in predictor.bounds:
        if bound.level == study.alpha and bound.threshold is None:
            cause = "the sites together have" if bound.site is None else f"site {bound.site!r} has"
            what = "the region is unbounded"
            if bound.label is not None and study.classes:
                what = f"class {study.classes[bound.label]!r} is in every set"
            other = "a mean loss above about alpha times `cap`" if study.cap else "extreme scores"
            warnings.warn(
                f"{what} at alpha = {study.alpha:g}: {cause} too few rows, or {other}",
                FedcredalWarning,
                stacklevel=2,
            )
    return predictor
