"""Which releases may be combined."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fedcredal.errors import InputError
from fedcredal.federation.bodies import ClassSteps, Counts, LossTotal, Prototype
from fedcredal.federation.releases import Release
from fedcredal.federation.scoring import dimension_of, domain_of
from fedcredal.federation.study import MOST_SITES, PROTOTYPE, Study

# A study names at most 100 levels, and the default ones are fewer.
_MOST_LEVELS = 101


def check_release(study: Study, release: Release) -> None:
    """Refuse a release that is not an answer to this study."""
    if not isinstance(release, Release):
        raise InputError(f"expected a Release, not a {type(release).__name__}")
    subject = f"the release of site {release.site!r}"
    if release.study != study.fingerprint:
        raise InputError(
            f"{subject} is for another study: its fingerprint is {release.study[:12]}, "
            f"and this study's is {study.fingerprint[:12]}"
        )
    if study.sites is not None and release.site not in study.sites:
        raise InputError(f"site {release.site!r} is not among the study's sites")
    stated = (release.score, release.guarantee, release.unit, release.private)
    if stated != (study.score, study.guarantee, study.unit, study.private) or not _has_the_form(
        study, release
    ):
        raise InputError(f"{subject} is not of the form that the study asks for")


def check_releases(study: Study, releases: Sequence[Release], without: Sequence[str]) -> None:
    """Refuse unless these are exactly the study's sites, less those it goes `without`."""
    if not releases:
        raise InputError("there are no releases: at least one site is needed")
    if len(releases) > MOST_SITES:
        raise InputError(f"there are more releases than the limit of {MOST_SITES:,}")
    for release in releases:
        check_release(study, release)
    times = Counter(release.site for release in releases)
    expected = study.sites or {}
    _refuse("more than one release comes from", (site for site in times if times[site] > 1))
    _refuse(
        "`without` must name expected sites that gave no release, not",
        (site for site in without if site in times or site not in expected),
    )
    _refuse(
        "the predictor would not be valid at sites with no release. Wait for them, or go on "
        "`without` them. Missing:",
        expected.keys() - times.keys() - set(without),
    )
    if not all(release.simulated for release in releases):
        _refuse(
            "simulated releases cannot be mixed with real ones. Simulated:",
            (release.site for release in releases if release.simulated),
        )


def _has_the_form(study: Study, release: Release) -> bool:
    body = release.body
    if isinstance(body, Counts):
        same_noise = release.epsilon == study.epsilon or not study.private
        return study.guarantee == "pooled" and body.domain == domain_of(study) and same_noise
    if isinstance(body, LossTotal):
        return study.contour == "evalue" and body.cap == study.cap
    if study.contour == "evalue" or isinstance(body, Prototype) != (study.score == PROTOTYPE):
        return False
    if isinstance(body, Prototype):
        if len(body.centre) != dimension_of(study):
            return False
        body = body.steps
    steps = body.classes if isinstance(body, ClassSteps) else (body,)
    return (
        study.guarantee != "pooled"
        and isinstance(body, ClassSteps) == study.per_class
        and len(steps) == (len(study.classes or ()) if study.per_class else 1)
        and not (study.private and any(len(step.levels) > _MOST_LEVELS for step in steps))
    )


def _refuse(reason: str, sites: Iterable[str]) -> None:
    if names := sorted(sites):
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        raise InputError(f"{reason} {', '.join(map(repr, names[:20]))}{more}")
