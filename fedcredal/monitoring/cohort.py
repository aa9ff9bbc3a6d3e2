"""One member's rechecks of one cohort, as a scorecard. Reasons: docs/proofs/monitoring.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedcredal.keeping.batches import Batch
from fedcredal.monitoring.recheck import Recheck, cells_of, weighted_as
from fedcredal.privacy.histogram import rate_of
from fedcredal.server.members import Member
from fedcredal.server.scorecard import CELLS, COVERED, MAYBE_FLAGGED, UNDETERMINED, Scorecard
from fedcredal.study.study import Study
from fedcredal.types import Floats

# The rows that were not counted are taken to be in a stratum at most so many times as often.
_MOST_CROWDED = 2.0


@dataclass(frozen=True, eq=False)
class Cohort:
    """The `card` has a line for each stratum, or with no labels for each group.

    Its sites count as the promise weights them, and all its rows are then worth so many `rows`.
    """

    rechecks: list[Recheck]
    card: Scorecard
    rows: float

    @classmethod
    def of(cls, study: Study, member: Member, batches: Sequence[Batch[Recheck]]) -> "Cohort":
        rechecks = [recheck for batch in batches for recheck in batch.documents]
        promised = {release.site: max(release.rows, 1) / member.rows for release in member.releases}
        spread = {
            r.site: weighted_as(r.rows, round(promised[r.site] * member.rows)) for r in rechecks
        }
        factors = [
            sum(promised[r.site] for r in batch.documents)
            / sum(spread[r.site] * r.weight for r in batch.documents)
            for batch in batches
        ]
        weights = {
            recheck.site: factor * recheck.weight
            for factor, batch in zip(factors, batches, strict=True)
            for recheck in batch.documents
        }
        # No row may count for more than an independent one does.
        most = max(weights.values())
        card = Scorecard.added(
            [_card(study, batch, f / most) for f, batch in zip(factors, batches, strict=True)]
        )
        counted = {r.site: r.rows * weights[r.site] / most for r in rechecks}
        rows = sum(counted.values())
        # The promised mix, at the least size that holds all that was counted.
        whole = max(own / promised[site] for site, own in counted.items())
        lacking = round(whole / rows - 1, 9)
        for cell in (UNDETERMINED, MAYBE_FLAGGED):
            seen = card.counts[:, cell - 2 : cell + 1].sum(axis=1)
            card.counts[:, cell] += lacking * np.clip(_MOST_CROWDED * seen, 0, rows)
        return cls(rechecks, card, whole)

    @property
    def counts_flags(self) -> bool:
        """False if it is no alert's, or if any recheck is of the older form, with misses alone."""
        return all(recheck.form in ("table", "flagged") for recheck in self.rechecks)


def _card(study: Study, batch: Batch[Recheck], factor: float) -> Scorecard:
    """A batch's counts, times a factor."""
    places = cells_of(study, batch.documents[0].form)

    def placed(table: Floats) -> Floats:
        return np.where(places < 0, 0.0, table.ravel()[places]).reshape(-1, CELLS)

    counts = factor * placed(batch.counts.astype(float))
    variances = placed(np.full(batch.counts.shape, factor**2 * batch.variance))
    if has_total := not study.strata.divided:
        rows = sum(recheck.rows * recheck.weight for recheck in batch.documents)
        counts[:, COVERED] = factor * rows - counts.sum()
    scale = factor / rate_of(min(batch.epsilons), batch.counts.size)
    return Scorecard(counts, variances, scale, has_total)
