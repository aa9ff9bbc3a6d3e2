"""What a simulation may be asked for, checked before anything runs."""

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import BeforeValidator, Field

from fedcredal.data.values import Value
from fedcredal.experiments.calibrators import SweepCell
from fedcredal.experiments.draws import Runtime
from fedcredal.experiments.methods import BASELINES, GUARANTEES, METHODS, POOLED_ONLY
from fedcredal.study.keys import MOST_SITES, MissRate
from fedcredal.study.study import Study

T = TypeVar("T")


def _listed(values: Any) -> list[Any]:
    single = isinstance(values, str) or not isinstance(values, Iterable)
    return [values] if single else list(values)


Several: TypeAlias = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed)]


Baseline: TypeAlias = Literal[
    "local", "centralized", "fcp", "fedcp-qq", "exact-hull", "pps", "p-coqs"
]


class Options(Value):
    """A simulation's options. A factor that is None keeps the study's value, or the table's."""

    epsilon: Several[Annotated[float, Field(ge=0.001)]] | None = None
    delta: Several[Annotated[float, Field(ge=0, lt=1)]] | None = None
    alpha: Several[MissRate] | None = None
    guarantee: Several[Literal["superset", "coverage", "pooled"]] | None = None
    sites: Several[Annotated[int, Field(ge=1, le=MOST_SITES)]] | None = None
    rows: Several[Annotated[int, Field(ge=1, le=10_000_000)]] | None = None
    baselines: bool | list[Baseline] = True
    repeats: Annotated[int, Field(ge=2, le=1_000_000)] = 200
    seed: Annotated[int, Field(ge=0)] = 0
    jobs: Annotated[int, Field(ge=1, le=1024)] | None = None
    survey: bool = False
    runtime: Runtime = "embedded"

    @property
    def settings(self) -> int:
        factors = (self.epsilon, self.delta, self.alpha, self.sites, self.rows)
        return prod(len(values) for values in factors if values)

    def cells(self, study: Study) -> list[SweepCell]:
        """Every method in every setting. One that ignores ε or δ appears once for all of them.

        With a survey, every method depends on ε.
        """
        others = BASELINES if self.baselines is True else self.baselines or ()
        wanted = {"exact-hull", *others, *(self.guarantee or GUARANTEES)}
        methods = [method for method in METHODS if method in wanted]
        budgets: list[Any] = self.epsilon or ([study.epsilon] if study.private else [])
        leads = [g for g in (study.guarantee, *GUARANTEES) if g in wanted]
        alphas, cells = self.alpha or [study.strata.levels[0]], []
        for sites, rows, alpha, method in product(
            _sorted(self.sites), _sorted(self.rows), _sorted(alphas), methods
        ):
            privacy = METHODS[method].privacy
            epsilons = _sorted(budgets)
            if privacy == "none" and not (self.survey and budgets):
                epsilons = [None]
            deltas = _sorted(self.delta or [study.delta]) if privacy == "approximate" else [None]
            survey = _surveyors(method, leads if budgets else ["exact-hull"]) if self.survey else ()
            cells += [
                SweepCell(method, e, d, alpha, sites, rows, survey)
                for e, d in product(epsilons, deltas)
            ]
        return cells


def _surveyors(method: str, leads: list[str]) -> tuple[str, ...]:
    """Whose survey a method takes, best first. A shape that is fitted to a pool suits no hull."""
    if method in GUARANTEES:
        return (method,)
    pools = METHODS[method].promise == POOLED_ONLY
    return tuple(sorted(leads, key=lambda lead: lead == "pooled" and not pools))


def _sorted(values: list[Any] | None) -> list[Any]:
    return [None] if values is None else sorted(set(values))
