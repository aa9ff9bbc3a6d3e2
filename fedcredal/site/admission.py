"""Whether a study may be answered. Only public values are read, so a refusal says nothing more."""

from functools import lru_cache

from pydantic import TypeAdapter

from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.inputs.names import listed
from fedcredal.inputs.values import Name, explained
from fedcredal.schemes.scheme import Method, Scheme, Size
from fedcredal.site.alternatives import alternatives, best
from fedcredal.site.feasibility import forecast_for, least_rows
from fedcredal.study.study import Study
from fedcredal.study.study_file import setting

_NAME: TypeAdapter[str] = TypeAdapter(Name)
# Rough sizes, and rows that are surveyed or held back, leave at least this part of what was stated.
_AS_STATED = 0.5


def site_name(site: str, what: str = "site") -> str:
    """`site` as releases spell it."""
    with explained(f"invalid {what} name"):
        return _NAME.validate_python(site)


def missing_guess(study: Study) -> str | None:
    """The public guess that would show whether the study is worth its budget, if it has none."""
    of_strata = study.strata.missing_guess if study.private else None
    return study.scheme.missing_guess or of_strata


def check_guesses(study: Study) -> None:
    """Refuse a study that lacks a public guess.

    `per_class = true` may go without one, and its classes are then taken to be of equal size.
    """
    study.check_shares_are_used()
    groups = study.strata.groups
    optional = study.per_class is True and (groups is None or groups.guessed)
    if (guess := missing_guess(study)) and not optional:
        raise InputError(f"the study needs {guess}. Nothing was spent")


def admitted(study: Study, rows: int, site: str, spared: int = 0) -> Method:
    """The site's method, if it and every member of a stated size can answer the study.

    `spared` is how many of their stated rows the other sites of its pool will keep out.
    """
    if study.sites is not None and site not in study.sites:
        raise InputError(f"site {site!r} is not among the study's sites ({listed(study.sites)})")
    check_roster(study)
    own = study.roster.size(site, rows)
    if pool := study.roster.pool_of(site):
        _check_stated_size(study, pool, site, own)
        return _in_pool(study, pool, own, site, rows - spared)
    return _alone(study, site, own)


@lru_cache(maxsize=64)
def check_roster(study: Study) -> None:
    """Refuse a study that a member of a stated size cannot answer."""
    check_guesses(study)
    for site, size in study.roster.smallest.items():
        _alone(study, site, size)
    for pool in study.roster.pools if study.sites else ():
        size, known = study.roster.pool_size(pool)
        if known:
            _in_pool(study, pool, size)


def _alone(study: Study, site: str, size: Size) -> Method:
    if method := _method(study.scheme, size, size):
        return method
    rare = (
        f", which gives too few of each listed {study.strata.noun}"
        if study.strata.noun
        else ", too few"
    )
    raise TooFewRowsError(
        f"site {site!r} has {size.rows:,} {study.units}{rare} for an informative release with "
        f"guarantee = {study.guarantee!r}, epsilon = {size.epsilon:g} and alpha = {study.alpha:g}.",
        _remedy(study, study.scheme, size, {site: size.rows}),
        site=site,
    )


def _check_stated_size(study: Study, pool: str, site: str, own: Size) -> None:
    """Refuse a pooled site that is so far below its stated size that the pool may be too small.

    The pool's other sites are taken to be as far off.
    """
    stated, size = study.roster.sites.get(site), study.roster.pool_size(pool)[0]
    if not (study.private and stated) or own.rows >= _AS_STATED * stated:
        return
    if not _method(study.scheme_at(site), own, size._replace(rows=size.rows * own.rows // stated)):
        raise TooFewRowsError(
            f"site {site!r} has {own.rows:,} {study.units}, but the study states {stated:,}. If "
            f"the other sites are as far off, the pool {pool!r} has too few.",
            "Nothing was spent. Correct the sizes in the study's `sites`, which voids no release",
        )


def _in_pool(study: Study, pool: str, own: Size, site: str | None = None, rows: int = 0) -> Method:
    """A pooled site's method. If some sizes are unknown, the known rows must be useful alone."""
    scheme = study.assembly.pool_scheme or study.scheme
    size, known = study.roster.pool_size(pool, site, rows)
    method, forecast = _method(scheme, own, size), forecast_for(scheme, size)
    if method and (known or not study.private or (forecast and forecast.useful)):
        return method
    if not known:
        raise TooFewRowsError(
            f"the pool {pool!r} is known to have only {size.rows:,} {study.units}, which may be "
            "too few.",
            "Nothing was spent. State every site's size, even roughly, in the study's `sites`",
        )
    raise TooFewRowsError(
        f"the pool {pool!r} has {size.rows:,} {study.units} in all, too few for the noise of its "
        f"{'keepers' if study.keepers else 'sites'}.",
        _remedy(study, scheme, size, {site: rows} if site else {}),
    )


def _remedy(study: Study, scheme: Scheme, size: Size, actual: dict[str, int]) -> str:
    """What a member of this size lacks, and the best study for the `actual` and stated sizes."""
    sites = {**study.roster.sites, **{site: max(rows, 1) for site, rows in actual.items()}}
    sized = study.replace(sites=sites)
    changes, advice = best(sized, alternatives(sized))
    least = least_rows(scheme, size.epsilon, size.draws)
    enough = f" As it stands, it takes at least {least:,} {study.units}." if least else ""
    pools = changes.get("pools")
    lines = f" In the study file: {setting('pools', pools)}." if pools else ""
    return f"Nothing was spent.{enough} {advice}{lines} `fedcredal plan` shows what else would work"


@lru_cache(maxsize=4096)
def _method(scheme: Scheme, own: Size, member: Size) -> Method | None:
    return scheme.method(own, member)
