"""What a site sends to `monitor`."""

from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from fedcredal.data.values import Fingerprint, NoisyCount, RowCount
from fedcredal.server.scorecard import CELLS, COVERED, FLAGGED, MISSED, NOT_FLAGGED, UNDETERMINED
from fedcredal.study.release import SiteDocument
from fedcredal.study.study import Study
from fedcredal.types import Ints

Form: TypeAlias = Literal["misses", "table", "flagged", "censored"]
# It keeps every weighted sum far from the ends of 64 bits.
MOST_WEIGHT = 2**20
_FEWEST_ROWS = 20


class Recheck(SiteDocument):
    """What a site sends to `monitor`. `fedcredal.recheck` makes one.

    Attributes
    ----------
    site, predictor : str
        The site's name, and the predictor's fingerprint.
    rows : int
        The public number of rows, or of people.
    epsilon : float
    made : date or None
    cohort : str or None
    form : str
        "table" for an alert, "flagged" for one whose rows had no labels, "censored" for a study
        with a `horizon`, and else "misses".
    missed, covered : tuple of int
        Noisy counts, one for each listed class or group. Without those there is one count of
        misses, and `covered` is None.
    undetermined : tuple of int
        With a `horizon`: noisy counts of the censored rows that may or may not be covered.
    weight : int
        Sealed counts are multiplied by it, so that a pool's sites add up in the promised mix.
    others : tuple of (int, int)
        For an alert, in each group: noisy counts of the rows that are not flagged, and that are.
        They are of the unlisted classes, or with no labels of all the rows.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> predictor = fc.aggregate(study, [fc.release(study, [0] * 900, range(900), site="a")])
    >>> ledger = fc.Ledger(tempfile.mkdtemp() + "/ledger.sqlite")
    >>> keys = {"site": "a", "epsilon": 1, "ledger": ledger, "cohort": "Q2"}
    >>> fc.recheck(predictor, [0] * 500, range(500), **keys).rows
    500
    """

    kind: ClassVar[str] = "recheck"

    predictor: Fingerprint
    rows: RowCount
    epsilon: Annotated[float, Field(ge=1e-4)]
    form: Form = "misses"
    missed: tuple[NoisyCount, ...] = ()
    covered: tuple[NoisyCount, ...] | None = None
    others: tuple[tuple[NoisyCount, NoisyCount], ...] = ()
    undetermined: tuple[NoisyCount, ...] = ()
    weight: Annotated[int, Field(ge=1, le=MOST_WEIGHT)] = 1

    @property
    def sealed_weight(self) -> int:
        return self.weight

    @property
    def subject(self) -> str:
        return self.predictor

    @property
    def labelled(self) -> bool:
        return self.form != "flagged"

    @property
    def period(self) -> str:
        """Its cohort, in any letter case."""
        return (self.cohort or "").casefold()

    @property
    def layout(self) -> str:
        return self.period if self.form == "misses" else f"{self.period}\n{self.form}"

    @property
    def count_table(self) -> Ints | None:
        """A block for each stratum, of its misses and any other cells; and then the `others`."""
        columns = [column for column in (self.missed, self.covered, self.undetermined) if column]
        blocks = [*zip(*columns, strict=False), *self.others]
        return np.array(blocks) if blocks else None

    def without_counts(self) -> Self:
        return self.model_copy(
            update={"missed": (), "covered": None, "others": (), "undetermined": ()}
        )

    def fits(self, study: Study) -> bool:
        if self.form not in ("misses", form_of(study, self.labelled)):
            return False
        strata, others, cells = blocks_of(study, self.form)
        if self.sealed:
            return self.sealed.shape == (strata + others, cells)
        found = len(self.missed), len(self.covered or ()), len(self.undetermined), len(self.others)
        wanted = strata, strata * study.strata.divided, strata * (self.form == "censored"), others
        return found == wanted and self.weight == 1


def form_of(study: Study, labelled: bool) -> Form:
    if study.is_alert:
        return "table" if labelled else "flagged"
    return "censored" if study.horizon else "misses"


def blocks_of(study: Study, form: Form) -> tuple[int, int, int]:
    """How many blocks a recheck has for strata and for other rows, and the cells in each."""
    strata = 0 if form == "flagged" else len(study.strata)
    others = len(study.groups or [None]) if form in ("table", "flagged") else 0
    return strata, others, 1 + study.strata.divided + (form == "censored")


def weighted_as(rows: int, calibration_rows: int) -> int:
    """The rows over which a site's weight is spread.

    A handful of rows would each weigh so much that the rest of the pool counted for nothing.
    """
    return max(rows, min(calibration_rows, _FEWEST_ROWS), 1)


def cells_of(study: Study, form: Form) -> Ints:
    """For each cell of a scorecard, the place of its count in a recheck's table, or -1."""
    strata, others, cells = blocks_of(study, form)
    table = np.arange((strata + others) * cells).reshape(-1, cells)
    places = np.full((strata or others, CELLS), -1)
    counted = [MISSED, COVERED, UNDETERMINED] if study.strata.divided else [MISSED, UNDETERMINED]
    if study.horizon and form == "misses":  # An older recheck counted censored rows as missed.
        counted[0] = UNDETERMINED
    places[:strata, counted[:cells]] = table[:strata]
    if others:
        groups = np.arange(len(places)) * others // len(places)
        places[:, [NOT_FLAGGED, FLAGGED]] = table[strata + groups]
    return places
