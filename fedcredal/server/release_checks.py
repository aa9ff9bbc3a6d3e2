"""Which releases may be combined."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fedcredal.errors import InputError
from fedcredal.inputs.names import listed
from fedcredal.study.key_types import MOST_SITES
from fedcredal.study.release import Release
from fedcredal.study.study import Study


def check_sites(study: Study, releases: Sequence[Release], without: Sequence[str]) -> None:
    """Refuse unless these are exactly the study's sites, less those it goes `without`."""
    if not releases:
        raise InputError("there are no releases: at least one site is needed")
    if len(releases) > MOST_SITES:
        raise InputError(f"there are more releases than the limit of {MOST_SITES:,}")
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


def _refuse(reason: str, sites: Iterable[str]) -> None:
    if names := sorted(sites):
        raise InputError(f"{reason} {listed(names)}")
