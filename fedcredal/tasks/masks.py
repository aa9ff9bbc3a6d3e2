"""Scans of any shape, and masks that find most of their true pixels. They stream, case by case.

Proof: docs/proofs/tasks.md.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat, zip_longest
from typing import Any
from zlib import crc32

import numpy as np
from scipy.special import expit

from fedcredal.conformal.rows import count
from fedcredal.errors import InputError, RowError
from fedcredal.inputs import cases
from fedcredal.inputs.logits import check_are_logits
from fedcredal.privacy.noise import Noise, uniform
from fedcredal.tasks.tags import Recall, Tags
from fedcredal.tasks.task import Cut, Outcomes
from fedcredal.types import Bools, Floats, Ints

MOST_CASES = 100_000
QUANTILES = 256
_SAMPLED = 512
_ENDED = object()


@dataclass(frozen=True, kw_only=True)
class PixelRecall(Recall):
    classes: tuple[object, ...] = ("mask",)

    in_words = "A pixel's score is 1 minus its probability."

    @property
    def columns(self) -> None:  # type: ignore[override]
        return None


@dataclass(frozen=True, kw_only=True)
class Masks(Tags):
    """A case is kept as one row, whatever its size.

    Its outputs are a sample of its pixels' probabilities, which tells how large a mask would be.
    Its labels are QUANTILES of its true pixels' probabilities, each rounded down; or -1 if it has
    no true pixel. Then comes the number of its true pixels, and last a checksum of its true mask.
    """

    score: PixelRecall

    added = ()
    promised = "of a case's true pixels (on average, over the cases that have any)"
    tabular = False

    def summarised(self, outputs: Any, labels: Any) -> tuple[Floats, Floats]:
        """The rows of cases that are read one at a time. A row shows if its case is not valid."""
        if labels is None and cases.is_array(outputs):
            raise InputError("the score 'recall' needs each case's true mask")
        given = cases.each_case(outputs, "outputs")
        cases.check_is_not_one_image(outputs)
        if labels is not None:
            given = zip_longest(given, cases.each_case(labels, "labels"), fillvalue=_ENDED)
        rows, low, high = [], np.inf, -np.inf
        for k, pair in enumerate(given):
            if k == MOST_CASES:
                raise InputError(f"there are more than the limit of {MOST_CASES:,} cases")
            scan, truth = _checked_pair(k, pair)
            least, most = scan.min(), scan.max()
            rows.append(self._row(scan.reshape(-1), truth.reshape(-1), least, most))
            low, high = min(low, least), max(high, most)
        if self.score.logits:
            check_are_logits(low, high, len(rows) * _SAMPLED)
        table = np.reshape(rows, (-1, _SAMPLED + QUANTILES + 2))
        return table[:, :_SAMPLED], table[:, _SAMPLED:]

    def label_headers(self, label: str) -> list[str]:
        return [label]

    def labels(self, labels: Floats) -> Floats:
        return labels

    def known_by(self, labels: Floats) -> Floats:
        return labels[:, -1]

    def amounts(self, rows: int, labels: Floats) -> Floats:
        return labels[:, QUANTILES]

    def scores(self, outputs: Floats, labels: Floats, noise: Noise) -> Floats:
        return self.score.of(labels, (uniform(noise, len(labels)) * QUANTILES).astype(np.int64))

    def takes_as_given(self, outputs: Any) -> bool:
        return True

    def sets(self, outputs: Any, thresholds: Floats, groups: Any) -> Any:
        """An array for an array, a list for a list, and for any other iterable a generator."""
        if cases.is_array(outputs):
            cases.check_has_cases(outputs.shape, "outputs")
            return super().sets(outputs, thresholds, groups)
        cutoffs = self._cutoffs_for(thresholds, groups)
        each = iter(cutoffs) if cutoffs.ndim else repeat(cutoffs)
        found = self._streamed(cases.each_case(outputs, "outputs"), each)
        return list(found) if isinstance(outputs, Sequence) else found

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        """Recall is rounded down to a multiple of 1 / QUANTILES, and the size is an estimate."""
        least = self._cutoffs(cut)
        recall = count(labels[:, :QUANTILES] >= least) / QUANTILES
        found = np.where(self.amounts(len(labels), labels) > 0, recall, np.nan)
        return Outcomes(found, count(outputs >= least) / _SAMPLED)

    def plausibilities(self, *arguments: Any, **options: Any) -> Floats:
        raise InputError("masks have no contour: use predict_set, with a list of miss rates")

    @property
    def cost_name(self) -> str:
        return "share of pixels"

    @property
    def steps(self) -> list[str]:
        return ["The mask holds each pixel whose score is at most t. It may be empty."]

    def _row(self, scan: Any, truth: Bools, least: float, most: float) -> Floats:
        row, true = np.full(_SAMPLED + QUANTILES + 2, -1.0), np.sort(scan[truth])
        as_probability = expit if self.score.logits else np.asarray
        row[:_SAMPLED] = as_probability(scan[_spread(len(scan))].astype(float))
        if len(true):
            quantiles = true[np.arange(QUANTILES) * len(true) // QUANTILES].astype(float)
            row[_SAMPLED:-2] = np.nan_to_num(as_probability(quantiles)).clip(0, 1)
        row[-2:] = len(true), crc32(np.packbits(truth).data)
        if not self._is_valid(least, most):
            row[0] = most if most - 1 > -least else least  # The one further out, or NaN.
        return row

    def _is_valid(self, least: float, most: float) -> bool:
        return bool(least <= most if self.score.logits else 0 <= least <= most <= 1)

    def _streamed(self, scans: Iterable[Any], cutoffs: Iterator[Any]) -> Iterator[Bools]:
        for k, given in enumerate(scans):
            if (cutoff := next(cutoffs, None)) is None:
                raise InputError("there are more cases than groups")
            if isinstance(given, tuple) and len(given) == 2 and cases.is_array(given[0]):
                raise InputError("a case is a pair: to predict, give the outputs without the mask")
            scan = _checked_scan(k, given)
            yield self._reaching(scan[None], cutoff, logits=self.score.logits, first=k)[0]


def _checked_scan(case: int, given: Any) -> Any:
    scan = cases.array_of(given, "outputs")
    if scan.size < 2:
        raise RowError(case, cases.NOT_PIXELS)
    return scan


def _checked_pair(case: int, pair: Any) -> tuple[Any, Bools]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InputError("give each case's true mask: as `labels`, or in pairs (outputs, mask)")
    if any(part is _ENDED for part in pair):
        fewer = "outputs" if pair[0] is _ENDED else "labels"
        raise InputError(f"the {fewer} end after {case:,} cases, and the others go on")
    scan, truth = _checked_scan(case, pair[0]), cases.array_of(pair[1], "labels", floating=False)
    if scan.squeeze().shape != truth.squeeze().shape:
        raise RowError(case, f"the outputs have shape {scan.shape}, but the labels {truth.shape}")
    true = truth if truth.dtype == bool else truth == 1
    if true is not truth and np.count_nonzero(true) != np.count_nonzero(truth):
        other = truth[~true & (truth != 0)][0]
        raise RowError(case, f"a mask must be 0 or 1, but has {other:g}. Give one class's mask")
    return scan, true


@lru_cache(maxsize=16)
def _spread(pixels: int) -> Ints:
    """Places that are spread evenly, and line up with no row or column of a scan."""
    return (np.arange(_SAMPLED) * (5**0.5 - 1) / 2 % 1 * pixels).astype(np.int64)
