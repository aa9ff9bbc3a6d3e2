"""The site's step: calibration rows in, one release out."""

import warnings
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from fedcredal.conformal.contour import rank
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.federation.feasibility import least_rows, required_method
from fedcredal.federation.methods import Method
from fedcredal.federation.pooling import check_pool
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample, prepare
from fedcredal.federation.scoring import Scorer
from fedcredal.federation.study import Study
from fedcredal.federation.values import Name, explained
from fedcredal.privacy.noise import Noise, OpenDPNoise

if TYPE_CHECKING:
    from fedcredal.federation.ledger import Ledger

_NAME: TypeAdapter[str] = TypeAdapter(Name)


def release(
    study: Study,
    outputs: Any,
    labels: Any = None,
    *,
    site: str,
    person: Any = None,
    scorer: Scorer | None = None,
    ledger: "Ledger | None" = None,
) -> Release:
    """Release a site's contour, (epsilon, delta)-private when one row or person is replaced.

    `outputs` are the model's, on rows it was not trained on: (rows, classes) probabilities, or
    predictions. A frame's columns are matched by name. With no `ledger`, every call draws fresh
    noise, and so spends the budget again. With one, a study is answered and paid for once.

    >>> study = Study(score="absolute", private=False)
    >>> release(study, [0] * 9, range(1, 10), site="north").contour([9, 9.5]).tolist()
    [0.2, 0.1]
    """
    sample = prepare(study, outputs, labels, person=person, scorer=scorer)
    if ledger is not None:
        return ledger.unchanged_answer(study, sample, site).release
    check_pool(study, sample.size, site_name(site))
    return site_step(study, sample, site, OpenDPNoise())


def site_name(site: str) -> str:
    """`site` as releases spell it."""
    with explained("invalid site name"):
        return _NAME.validate_python(site)


def admitted(study: Study, rows: int, site: str) -> Method:
    """The site's method, if it and every site of a stated size can answer the study.

    Only public values are read, so a refusal says nothing about the data.
    """
    site = site_name(site)
    if study.sites is not None and site not in study.sites:
        listed = ", ".join(list(study.sites)[:20])
        raise InputError(f"site {site!r} is not among the study's sites ({listed})")
    if study.smallest_site is not None:
        name, stated = study.smallest_site
        required_method(study, stated, name)
    return required_method(study, rows, site)


def site_step(study: Study, sample: Sample, site: str, noise: Noise) -> Release:
    """The step behind every runtime. A release made with seeded noise is marked as simulated."""
    method = admitted(study, sample.size, site)
    if not study.private and study.guarantee != "pooled" and not rank(study.alpha, sample.size):
        warnings.warn(
            f"site {site!r} has {sample.size} rows, so its region is unbounded: "
            f"{least_rows(study)} rows are needed for alpha = {study.alpha:g}",
            FedcredalWarning,
            stacklevel=3,
        )
    return Release(
        site=site,
        study=study.fingerprint,
        score=study.score,
        guarantee=study.guarantee,
        unit=study.unit,
        rows=sample.size,
        epsilon=method.epsilon,
        delta=method.delta,
        simulated=noise.simulated,
        body=method.draw(sample.one_row_each(noise), noise),
    )
