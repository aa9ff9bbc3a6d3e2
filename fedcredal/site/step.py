"""The site's step: a sample in, one release out."""

from datetime import UTC, date, datetime

from fedcredal.privacy.noise import Noise
from fedcredal.site.admission import admitted, site_name
from fedcredal.site.rows import Sample
from fedcredal.study.release import Release
from fedcredal.study.study import Study


def site_step(
    study: Study, sample: Sample, site: str, noise: Noise, cohort: str | None = None
) -> Release:
    """The step behind every runtime. A release made with seeded noise is marked as simulated."""
    site = site_name(site)
    method = admitted(study, sample.size, site)
    return Release(
        site=site,
        study=study.fingerprint,
        score=study.score,
        guarantee=study.scheme_at(site).guarantee,
        unit=study.unit,
        rows=sample.size,
        epsilon=method.epsilon,
        delta=method.delta,
        simulated=noise.simulated,
        made=None if noise.simulated else today(),
        cohort=cohort,
        body=method.draw(sample.one_row_each(noise), noise),
    )


def today() -> date:
    return datetime.now(UTC).date()
