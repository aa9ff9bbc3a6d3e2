"""What a site sends for a study: its contour."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedcredal.conformal.contour import Contour
from fedcredal.errors import InputError
from fedcredal.inputs import arrays
from fedcredal.inputs.values import Fingerprint, Name, RowCount
from fedcredal.schemes.catalogue import Body
from fedcredal.schemes.counted import CountedBody, SealedBody
from fedcredal.schemes.scheme import Guarantee, Size
from fedcredal.study.site_document import SiteDocument
from fedcredal.types import Floats, Ints


class Release(SiteDocument):
    """A site's contour, and the public facts needed to read it. `fedcredal.release` makes one.

    Attributes
    ----------
    site, study : str
        The site's name, and the study's fingerprint.
    score, guarantee, unit : str
        As in the study. A pooled site's `guarantee` is "pooled".
    rows : int
        The site's public number of rows, or of people if they are the unit.
    epsilon, delta : float or None
        What was spent. None if the release is not private.
    simulated : bool
        Whether the noise was seeded, and so protects nobody.
    made : date or None
        The day on which it was drawn, in UTC.
    cohort : str or None
        The operator's name for the rows that it is from.
    body
        The only part that depends on the site's data.
    sealed
        For a pooled site of a study with keepers: its counts, as a share for each keeper.

    Examples
    --------
    >>> import fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> release = fc.release(study, [0] * 1000, range(1000), site="north")
    >>> release.rows, release.epsilon, fc.Release.from_json(release.to_json()) == release
    (1000, 1.0, True)
    """

    kind: ClassVar[str] = "release"

    study: Fingerprint
    score: Name
    guarantee: Guarantee
    unit: Literal["row", "person"]
    rows: RowCount
    epsilon: Annotated[float, Field(gt=0)] | None
    delta: Annotated[float, Field(ge=0, lt=1)] | None
    simulated: bool
    body: Body

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    @property
    def size(self) -> Size:
        return Size(self.rows, self.epsilon)

    @property
    def subject(self) -> str:
        return self.study

    @property
    def layout(self) -> str:
        return self.body.layout if isinstance(self.body, SealedBody) else ""

    @property
    def count_table(self) -> Ints | None:
        return self.body.table if isinstance(self.body, CountedBody) else None

    def without_counts(self) -> Self:
        assert isinstance(self.body, CountedBody)
        return self.model_copy(update={"body": self.body.without_counts()})

    def contours(self) -> tuple[Contour, ...]:
        """The released contour, or one for each stratum. A prototype's scores are distances."""
        return self.body.contours(self.size)

    def contour(self, scores: ArrayLike) -> Floats:
        """The released contour at raw scores. With several strata, a last axis holds them."""
        values = arrays.numbers(scores, "scores")
        if np.isnan(values).any():
            raise InputError("a score is missing (NaN)")
        found = [contour(values) for contour in self.contours()]
        return found[0] if len(found) == 1 else np.stack(found, axis=-1)
