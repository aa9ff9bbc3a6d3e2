"""What a simulation may be asked for, checked before anything runs."""

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import BeforeValidator, Field

from fedcredal.experiments.catalogue import BASELINES, GUARANTEES, METHODS
from fedcredal.experiments.draws import Runtime
from fedcredal.experiments.rules import Cell
from fedcredal.federation.study import MOST_SITES, Study
from fedcredal.federation.values import Level, Value

T = TypeVar("T")


def _listed(values: Any) -> list[Any]:
    single = isinstance(values, str) or not isinstance(values, Iterable)
    return [values] if single else list(values)


Several: TypeAlias = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed)]


Baseline: TypeAlias = Literal["local", "fcp", "fedcp-qq", "exact-hull", "pps"]


class Options(Value):
    """A factor that is None keeps the study's value, or the table's."""

    epsilon: Several[Annotated[float, Field(ge=0.001)]] | None = None
    delta: Several[Annotated[float, Field(ge=0, lt=1)]] | None = None
    alpha: Several[Level] | None = None
    guarantee: Several[Literal["superset", "coverage", "pooled"]] | None = None
    sites: Several[Annotated[int, Field(ge=1, le=MOST_SITES)]] | None = None
    rows: Several[Annotated[int, Field(ge=1, le=10_000_000)]] | None = None
    baselines: bool | list[Baseline] = True
    repeats: Annotated[int, Field(ge=2, le=1_000_000)] = 200
    seed: Annotated[int, Field(ge=0)] = 0
    jobs: Annotated[int, Field(ge=1, le=1024)] | None = None
    runtime: Runtime = "embedded"

    @property
    def settings(self) -> int:
        factors = (self.epsilon, self.delta, self.alpha, self.sites, self.rows)
        return prod(len(values) for values in factors if values)

    def cells(self, study: Study) -> list[Cell]:
        """Every method in every setting. One that ignores ε or δ appears once for all of them."""
        others = BASELINES if self.baselines is True else self.baselines or ()
        wanted = {"exact-hull", *others, *(self.guarantee or GUARANTEES)}
        methods = [method for method in METHODS if method in wanted]
        budgets: list[Any] = self.epsilon or ([study.epsilon] if study.private else [])
        cells = []
        for sites, rows, alpha, method in product(
            _sorted(self.sites), _sorted(self.rows), _sorted(self.alpha or [study.alpha]), methods
        ):
            privacy = METHODS[method].privacy
            epsilons = [None] if privacy == "none" else _sorted(budgets)
            deltas = _sorted(self.delta or [study.delta]) if privacy == "approximate" else [None]
            cells += [Cell(method, e, d, alpha, sites, rows) for e, d in product(epsilons, deltas)]
        return cells


def _sorted(values: list[Any] | None) -> list[Any]:
    return [None] if values is None else sorted(set(values))
