"""Each method as a calibrator, which takes the sites' calibration rows and gives a rule.

The product's methods run in this process, with its own mechanisms and sums, and seeded noise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fedcredal.conformal.contour import Contour
from fedcredal.data.values import digest
from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.experiments import methods
from fedcredal.experiments.consortium import Scored, SeededNoise, SimulatedSite
from fedcredal.experiments.methods import GUARANTEES, METHODS, TOO_FEW, UNSUITED, CannotRun
from fedcredal.privacy.sharing import LeftToKeepers, Sharing
from fedcredal.privacy.strata_ladders import by_stratum
from fedcredal.server.members import highest, parts_of
from fedcredal.server.refining import from_surveys
from fedcredal.server.rule import Rule
from fedcredal.site.admission import check_roster, least_rows
from fedcredal.site.batches import apart, opened
from fedcredal.site.question import Question
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import Sample
from fedcredal.site.surveying import SurveyQuestion, as_refined, survey_size
from fedcredal.site.tally import Sum, Tally
from fedcredal.study.release import Sealed, SiteDocument
from fedcredal.study.roster import ONE_POOL
from fedcredal.study.schemes.scheme import Scheme, Size, Thresholds
from fedcredal.study.study import Study
from fedcredal.types import Bools, Floats, Ints

# These baselines are told the range of the whole table's scores.
_GIVEN_THE_RANGE = ("pps", "p-coqs")
# The methods of a repeat share a survey, and fitting its shape is most of their work. The surveys
# themselves would be too large to keep as keys.
_fitted: dict[tuple[Study, str], Study] = {}
_MOST_FITTED = 1024


@dataclass
class InProcess:
    """A consortium whose sites all answer in this process.

    `rows` has the rows of `scored` that each site has left to calibrate on, in random order.
    Each person is down to one row already.
    """

    scored: Scored
    rows: dict[str, Ints]
    generator: np.random.Generator

    def ask(self, question: Question[Any]) -> list[Any]:
        if question.study.shape != self.scored.study.shape:
            self.scored = Scored.of(question.study, self.scored.rows)
        asked = map(question.at, self.rows)
        noises = map(SeededNoise, self.generator.spawn(len(self.rows)))
        steps = [(q, self._sample(q), noise) for q, noise in zip(asked, noises, strict=True)]
        return answered(steps, self.generator)

    def _sample(self, question: Question[Any]) -> Sample:
        """A survey uses up a site's first rows, which are as good as a secret pick."""
        site, rows = question.site, self.rows[question.site]
        if question.kind != "survey":
            return Sample(self.scored.read(rows))
        surveyed, self.rows[site] = np.split(rows, [survey_size(question.study, site, len(rows))])
        return question.sample(self.scored.rows.take(surveyed))


def answered(
    steps: Iterable[tuple[Question[Any], Sample, SeededNoise]], generator: np.random.Generator
) -> list[Any]:
    """Each site's answer to its question, and the keepers' tallies."""
    answers, exact = [], dict[tuple[str, tuple[str, ...]], list[SiteDocument]]()
    for question, sample, noise in steps:
        if question.keepers and sample.size:
            pool = question.study.roster.pool_of(question.site) or ""
            counts = question.mechanism(sample, LeftToKeepers(noise))
            exact.setdefault((pool, question.keepers), []).append(counts)
        else:
            answers.append(question.draw(sample, noise))
    for (pool, keepers), documents in exact.items():
        answers += _tallied(documents, pool, keepers, SeededNoise(generator.spawn(1)[0]))
    return answers


def _tallied(
    exact: list[SiteDocument], pool: str, keepers: tuple[str, ...], noise: SeededNoise
) -> Iterator[SiteDocument | Tally]:
    """A pool's sealed documents, and then each keeper's tally of them.

    Real shares have masks that cancel. So here the first keeper gets the counts, the rest zeros.
    """
    shares = [(np.asarray(d.count_table) * d.sealed_weight).astype(np.uint64) for d in exact]
    shape = min(share.shape for share in shares)
    epsilon = min((d.epsilon or 0.0) / d.sealed_weight for d in exact)
    sealed = Sealed(identifier="0" * 32, pool=pool, shape=shape, keepers=keepers)
    headings = [d.without_counts().model_copy(update={"sealed": sealed}) for d in exact]
    yield from headings
    marks = {heading.site: heading.mark.hex() for heading in headings}
    for keeper in keepers:
        total = Sum.spelled(Sharing().noisy_sum(shares, shape[1], epsilon, noise))
        batch = Sum(sites=marks, epsilon=epsilon, shape=shape, total=total)
        yield Tally(keeper=keeper, subject=exact[0].subject, sums=(batch,))
        shares = [np.zeros(shape, dtype=np.uint64)]


class Calibrated(NamedTuple):
    """A method's rule, or its rule for each site.

    `binds` has shape (sites, strata), and is true where that site set that stratum's threshold.
    """

    rules: list[Rule]
    binds: Bools | None = None


Calibrator: TypeAlias = Callable[[list[Ints], np.random.Generator], Calibrated]


@dataclass(frozen=True)
class SweepCell:
    """One method in one setting. `epsilon` and `delta` are None where it has no use for them.

    If `survey` lists any methods, the intervals' shape is learned first, by the survey of the
    first one that the product accepts. That survey uses `epsilon`, even if `method` does not.
    """

    method: str
    epsilon: float | None
    delta: float | None
    alpha: float
    sites: int | None
    rows: int | None
    survey: tuple[str, ...] = ()

    def levels(self, base: Study) -> tuple[float, ...]:
        """Each stratum's miss rate."""
        return base.replace(**_at_level(base, self.alpha)).strata.levels

    def study(self, base: Study, sites: Sequence[SimulatedSite]) -> Study:
        """The study that the product runs for this cell."""
        keys = roster_keys(base, sites) | _at_level(base, self.alpha)
        if self.epsilon != base.epsilon:
            keys["site_epsilon"] = None
        if METHODS[self.method].privacy == "none":
            return without_privacy(base, **keys)
        if self.method == "pooled":
            keys.update(ONE_POOL)
        guarantee = self.method if self.method in GUARANTEES else "coverage"
        keys |= {"private": True, "epsilon": self.epsilon, "guarantee": guarantee}
        return base.replace(**keys, delta=base.delta if self.delta is None else self.delta)


def without_privacy(study: Study, **keys: object) -> Study:
    """The study with exact releases, and with no pool of everyone."""
    guarantee = "coverage" if study.task.abstains else "superset"
    return study.replace(**keys, private=False, guarantee=guarantee)


def roster_keys(base: Study, sites: Sequence[SimulatedSite]) -> dict[str, object]:
    """The study's roster, cut to these sites and with their sizes."""
    sizes, pools = {site.name: site.rows for site in sites}, dict[str, list[str]]()
    for site in sites:
        if site.pool:
            pools.setdefault(site.pool, []).append(site.name)
    epsilons = {name: e for name, e in (base.site_epsilon or {}).items() if name in sizes}
    return {"sites": sizes, "pools": pools, "site_epsilon": epsilons, "surveyed": None}


def _at_level(base: Study, alpha: float) -> dict[str, object]:
    """The study keys for this alpha. If it is not the study's own, listed classes get it too."""
    if isinstance(base.per_class, dict) and alpha != base.strata.levels[0]:
        return {"alpha": alpha, "per_class": dict.fromkeys(base.per_class, alpha)}
    return {"alpha": alpha}


def calibrators(
    cell: SweepCell, scored: Scored, sites: list[SimulatedSite]
) -> dict[str | None, Calibrator]:
    """A calibrator for each setting that the method may choose, under a note on that setting."""
    if not (study := survey_study(cell, scored.study, sites)):
        return _one_round(cell, scored, sites)
    rest = [replace(s, rows=s.rows - survey_size(study, s.name, s.rows)) for s in sites]
    return {
        note: partial(_two_rounds, study, cell, note, scored, rest)
        for note in _one_round(cell, scored, rest)
    }


def survey_study(cell: SweepCell, base: Study, sites: list[SimulatedSite]) -> Study | None:
    """The study whose survey gives the cell its shape, if there is one."""
    for method in cell.survey:
        with suppress(CannotRun):
            delta = cell.delta if method == cell.method else None
            return _product_study(replace(cell, method=method, delta=delta), base, sites)
    return None


def _one_round(
    cell: SweepCell, scored: Scored, sites: list[SimulatedSite]
) -> dict[str | None, Calibrator]:
    """The calibrators for a cell whose intervals need no survey, or have had theirs."""
    base = scored.study
    if base.task.abstains and cell.method in ("local", "centralized"):
        return {None: partial(_exact_tests, cell.method, cell.study(base, sites), scored)}
    if base.task.abstains and cell.method not in ("exact-hull", *GUARANTEES):
        raise CannotRun(f"{UNSUITED}: it has no form for the score {base.score!r}")
    if cell.method in ("local", "centralized", "fcp"):
        return {None: partial(_split_conformal, cell.method, cell.levels(base), scored)}
    if cell.method in ("fedcp-qq", "pps", "p-coqs") and base.strata.divided:
        stratum = base.strata.noun or "case that has a label"
        raise CannotRun(f"{UNSUITED}: it has no form for each {stratum}")
    if cell.method == "fedcp-qq":
        least = min(site.rows for site in sites)
        note = f"{least:,} rows a site" if any(site.rows > least for site in sites) else None
        return {note: partial(_quantiles, cell.alpha, least, scored)}
    if cell.method in _GIVEN_THE_RANGE:
        assert cell.epsilon is not None
        finite = scored.scores[np.isfinite(scored.scores)]
        ends = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        if cell.method == "p-coqs":
            if not cell.delta:
                raise CannotRun(f"{UNSUITED}: it needs a `delta` above 0")
            bisection = methods.PCoqs(cell.alpha, cell.epsilon, cell.delta, *ends)
            return {None: partial(_largest, bisection, scored)}
        method = partial(methods.PrivatePredictionSets, cell.alpha, cell.epsilon)
        return {
            f"{bins:,} bins": partial(_largest, method(bins, *ends), scored)
            for bins in methods.BIN_CHOICES
        }
    study = _product_study(cell, base, sites)
    note = "single sites are NOT covered" if cell.method == "pooled" else None
    return {note: partial(_product, study, scored)}


def _product_study(cell: SweepCell, base: Study, sites: list[SimulatedSite]) -> Study:
    """The cell's study, unless the product would refuse it."""
    try:
        study = cell.study(base, sites)
        check_roster(as_refined(study) if cell.survey else study)
    except TooFewRowsError as error:
        needed = error.site and least_rows(study.scheme, study.epsilon)
        amount = f"needs {needed:,}" if needed else "too few"
        raise CannotRun(f"{TOO_FEW}: {amount} {study.units}") from None
    except InputError as error:
        raise CannotRun(f"{UNSUITED}: {error}") from None
    return study


def _two_rounds(
    study: Study,
    cell: SweepCell,
    note: str | None,
    scored: Scored,
    sites: list[SimulatedSite],
    rows: list[Ints],
    generator: np.random.Generator,
) -> Calibrated:
    """The study's survey, and then the cell's method with that shape, on the rows that are left.

    The shape depends on the surveyed rows, so no method is valid if it calibrates on them too.
    """
    consortium = InProcess(scored, dict(zip(study.sites or (), rows, strict=True)), generator)
    shaped = _shaped(study, consortium.ask(SurveyQuestion(study=study)))
    table, rest = scored.rows, list(consortium.rows.values())
    if cell.method not in _GIVEN_THE_RANGE:
        table = table.take(np.concatenate(rest))
        rest = np.split(np.arange(len(table)), np.cumsum(list(map(len, rest)))[:-1])
    return _one_round(cell, Scored.of(shaped, table), sites)[note](rest, generator)


def _shaped(study: Study, surveys: list[Any]) -> Study:
    if len(_fitted) >= _MOST_FITTED:
        _fitted.clear()
    if (key := (study, digest([survey.model_dump_json() for survey in surveys]))) not in _fitted:
        _fitted[key] = from_surveys(study, surveys).study
    return _fitted[key]


def _product(
    study: Study, scored: Scored, rows: list[Ints], generator: np.random.Generator
) -> Calibrated:
    """The thresholds that `run` would give, found more quickly.

    It skips the other levels and the credal solve, which a simulation does not read.
    """
    levels, roster, sites = study.strata.levels, study.roster, list(study.sites or ())
    members: dict[str, Sequence[float]] = {}
    question, asked = ReleaseQuestion(study=study), []
    for site, drawn, seed in zip(sites, rows, generator.spawn(len(rows)), strict=True):
        values, noise = scored.read(drawn), SeededNoise(seed)
        if roster.pool_of(site) or study.task.abstains:
            asked.append((question.at(site), Sample(values), noise))
        else:
            size = roster.size(site, len(drawn))
            members[site] = _thresholds(study.scheme, size, levels)(values, noise)
    releases, tallies = apart(answered(asked, generator))
    scheme = study.assembly.pool_scheme or study.scheme
    summed = parts_of(study, releases, opened(study, releases, tallies))
    contours = {name: scheme.combine(parts) for name, parts in summed.items()}
    members |= {name: _at_levels(contours[name], levels) for name in contours}
    names, thresholds = np.array(list(members)), np.array(list(members.values()))
    binds = np.array([roster.member_name(s) for s in sites])[:, None] == names[thresholds.argmax(0)]
    shared = thresholds.max(axis=0)
    if study.task.abstains:  # A cut-off above a member's own need not have passed its test.
        shared = np.array(_at_levels(map(highest, zip(*contours.values(), strict=True)), levels))
    rule = Rule(study, shared, scorer=scored.scorer)
    return Calibrated([rule], None if roster.open_pool else binds)


def _at_levels(contours: Iterable[Contour], levels: Sequence[float]) -> list[float]:
    return [contour.threshold(level) for contour, level in zip(contours, levels, strict=True)]


@lru_cache(maxsize=4096)
def _thresholds(scheme: Scheme, size: Size, levels: tuple[float, ...]) -> Thresholds:
    return scheme.thresholds(size, levels)


def _rules(scored: Scored, *thresholds: Sequence[float]) -> list[Rule]:
    return [Rule(scored.study, np.array(row), scorer=scored.scorer) for row in thresholds]


def _split_conformal(
    method: str, levels: Sequence[float], scored: Scored, rows: list[Ints], _: np.random.Generator
) -> Calibrated:
    rows = [np.concatenate(rows)] if method == "centralized" else rows
    values = (scored.read(drawn) for drawn in rows)
    sites = [by_stratum(v, scored.strata) if scored.study.strata.divided else [v] for v in values]
    if method == "local":
        return Calibrated(
            _rules(scored, *(list(map(methods.local, strata, levels)) for strata in sites))
        )
    return Calibrated(_rules(scored, list(map(methods.pooled, zip(*sites, strict=True), levels))))


def _exact_tests(
    method: str, study: Study, scored: Scored, rows: list[Ints], generator: np.random.Generator
) -> Calibrated:
    """The study's own rule with no privacy, at each site alone or on all rows in one place."""
    rows = [np.concatenate(rows)] if method == "centralized" else rows
    levels, noise = study.strata.levels, SeededNoise(generator)
    found = (
        _thresholds(study.scheme, Size(len(drawn), None), levels)(scored.read(drawn), noise)
        for drawn in rows
    )
    return Calibrated(_rules(scored, *found))


def _quantiles(
    alpha: float, size: int, scored: Scored, rows: list[Ints], _: np.random.Generator
) -> Calibrated:
    sites = [scored.values[drawn[:size]] for drawn in rows]
    return Calibrated(_rules(scored, [methods.quantile_of_quantiles(sites, alpha)]))


def _largest(
    method: Callable[[Floats, np.random.Generator], float],
    scored: Scored,
    rows: list[Ints],
    generator: np.random.Generator,
) -> Calibrated:
    """A private baseline at each site, and then the largest of their thresholds."""
    thresholds = np.array([method(scored.values[drawn], generator) for drawn in rows])
    binds = np.arange(len(rows))[:, None] == thresholds.argmax()
    return Calibrated(_rules(scored, [thresholds.max()]), binds)
