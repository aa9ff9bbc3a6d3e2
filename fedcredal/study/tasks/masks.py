"""Scans of any shape, and masks that find most of their true pixels. They stream, case by case.

Proof: docs/proofs/tasks.md.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any
from zlib import crc32

import numpy as np
import scipy

from fedcredal.conformal.rows import count
from fedcredal.data import batches
from fedcredal.data.arrays import check_are_logits
from fedcredal.data.batches import comes_in_batches
from fedcredal.errors import InputError, RowError
from fedcredal.privacy.noise import Noise, uniform
from fedcredal.study.tasks.tags import Recall, Tags
from fedcredal.study.tasks.task import Cut, Outcomes
from fedcredal.types import Bools, Floats, Ints

MOST_CASES = 100_000
QUANTILES = 256
_SAMPLED = 512
_ENDED = object()


@dataclass(frozen=True, kw_only=True)
class PixelRecall(Recall):
    classes: tuple[object, ...] = ("mask",)
    axes: int | None = None

    in_words = "A pixel's score is 1 minus its probability."
    columns = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Masks(Tags):
    """A case is kept as one row, whatever its size.

    Its outputs are a sample of its known pixels' probabilities, which tells a mask's size.
    Its labels are QUANTILES of its true pixels' probabilities, each rounded down; or -1 if it has
    no true pixel. Then comes the number of its true pixels, and last a checksum of its true mask.
    Where the thresholds were known as the case was read, its mask's exact size at each of them
    stands before the checksum.
    """

    score: PixelRecall

    added = ()
    words = replace(
        Tags.words,
        promise="The rule finds at least {share} of a case's true pixels, on average.",
        meaning="the share of a case's true pixels that the rule finds",
        share_of="of a case's true pixels (on average, over the cases that have any)",
        of_a_person="one true pixel of a new person, among all of theirs",
        size="share of pixels",
        by_cutoff="Mark each pixel whose risk is at least the cut-off. A mask may be empty.",
    )
    tabular = False
    cost_name = words.size
    steps = ("The mask holds each pixel whose score is at most t. It may be empty.",)

    def summarised(
        self, outputs: Any, labels: Any, thresholds: Iterable[float] = ()
    ) -> tuple[Floats, Floats, frozenset[tuple[int, ...]]]:
        """The cases' rows of outputs and labels, and their shapes.

        Cases are read one at a time. A row shows if its case is not valid.
        """
        rows: list[Floats] = []
        shapes, low, high = set(), np.inf, -np.inf
        cutoffs = list(map(self.score.least_probability, thresholds))
        for scan, truth, unknown in self._cases(outputs, labels):
            if len(rows) == MOST_CASES:
                raise InputError(f"there are more than the limit of {MOST_CASES:,} cases")
            least, most = scan.min(), scan.max()
            known = scan.reshape(-1) if unknown is None else scan[~unknown]
            row = self._row(known, scan[truth], truth, least, most)
            valid = known if self._is_valid(least, most) else known[:0]
            rows.append(np.insert(row, -1, [self._size(valid, cutoff) for cutoff in cutoffs]))
            shapes.add(scan.shape)
            low, high = min(low, least), max(high, most)
        if self.score.logits:
            check_are_logits(low, high, len(rows) * _SAMPLED)
        table = np.reshape(rows, (-1, _SAMPLED + QUANTILES + 2 + len(cutoffs)))
        return table[:, :_SAMPLED], table[:, _SAMPLED:], frozenset(shapes)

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
        if batches.is_array(outputs):
            batches.check_has_cases(outputs.shape, "outputs")
            return super().sets(outputs, thresholds, groups)
        items = batches.each_item(outputs, "outputs")
        found = self._streamed(items, self._cutoffs_for(thresholds, groups))
        return list(found) if isinstance(outputs, Sequence) else found

    def outcomes(
        self, outputs: Floats, labels: Floats, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        """Recall is rounded down to a multiple of 1 / QUANTILES. A size not kept is estimated."""
        least = self._cutoffs(cut)
        recall = count(labels[:, :QUANTILES] >= least) / QUANTILES
        found = np.where(self.amounts(len(labels), labels) > 0, recall, np.nan)
        if not (sizes := labels[:, QUANTILES + 1 : -1]).size:
            return Outcomes(found, count(outputs >= least) / _SAMPLED)
        at_cutoff = least == list(map(self.score.least_probability, cut.thresholds.tolist()))
        return Outcomes(found, (sizes * at_cutoff).max(axis=1))

    def plausibilities(self, *arguments: Any, **options: Any) -> Floats:
        raise InputError("masks have no contour: use predict_set, with a list of miss rates")

    def _items(self, outputs: Any, labels: Any) -> Iterator[Any]:
        """Pairs (outputs, mask), each of one case or of a batch."""
        if labels is None and batches.is_array(outputs):
            raise InputError("the score 'recall' needs each case's true mask")
        items = batches.each_item(outputs, "outputs")
        if self.score.axes is None and batches.is_array(outputs) and len(outputs.shape) == 2:
            raise InputError(
                f"the outputs have shape {tuple(outputs.shape)}, which may be one image or a table "
                "of pixels. Privacy protects cases, and pixels are not patients. For tags, list "
                "the study's `classes`. If each row is a whole case, such as a signal, set axes = 1"
            )
        batched = comes_in_batches(outputs) and getattr(outputs, "batch_size", None) != 1
        if self.score.axes is None and batched:
            raise InputError(
                "the outputs come in batches. Set the study's `axes` to the number of axes in one "
                "case: 1 for signals, 2 for images, or 3 for volumes"
            )
        if labels is None:
            return items
        return zip_longest(items, batches.each_item(labels, "labels"), fillvalue=_ENDED)

    def _cases(self, outputs: Any, labels: Any) -> Iterator[tuple[Any, Bools, Bools | None]]:
        """Each case's outputs, its true pixels, and its unknown ones if there can be any."""
        done, axes = 0, self.score.axes
        one_hot = 0  # How many more items look one-hot than do not.
        for pair in self._items(outputs, labels):
            scans, masks = _checked_pair(done, pair)
            true, unknown = self.score.marked(masks, done)
            one_hot += 1 if _looks_one_hot(true, axes) else -1
            try:
                shape = batches.batch_shape(scans.shape, axes, done)
                if shape[0] != 1 and batches.is_array(outputs):
                    raise batches.not_cases(outputs.shape, axes)
                if not batches.is_array(outputs):
                    batches.check_has_one_reading(scans.shape, axes)
            except InputError:
                if one_hot > 0:  # That is the better explanation of the extra axis.
                    break
                raise
            scans, true = scans.reshape(shape), true.reshape(shape)
            for k in range(shape[0]):
                yield scans[k], true[k], None if unknown is None else unknown.reshape(shape)[k]
            done += shape[0]
        if one_hot > 0:
            raise InputError(
                "the masks add up to 1 along an axis, so they are one-hot, and the background "
                "would count as true pixels. Give one class's probabilities and mask, as in "
                "outputs[:, 1] and masks[:, 1]. For logits of a softmax, apply it first"
            )

    def _row(self, known: Any, true: Any, truth: Bools, least: float, most: float) -> Floats:
        row, true = np.full(_SAMPLED + QUANTILES + 2, -1.0), np.sort(true)
        as_probability = scipy.special.expit if self.score.logits else np.asarray
        sample = as_probability(known[_spread(len(known))].astype(float)) if len(known) else 0
        row[:_SAMPLED] = sample
        if len(true):
            quantiles = true[np.arange(QUANTILES) * len(true) // QUANTILES].astype(float)
            row[_SAMPLED:-2] = np.nan_to_num(as_probability(quantiles)).clip(0, 1)
        row[-2:] = len(true), crc32(np.packbits(truth).data)
        if not self._is_valid(least, most):
            row[0] = most if most - 1 > -least else least  # The one further out, or NaN.
        return row

    def _size(self, pixels: Any, cutoff: float) -> float:
        mask = self._reaching(pixels, np.asarray(cutoff), logits=self.score.logits)
        return np.count_nonzero(mask) / max(mask.size, 1)

    def _is_valid(self, least: float, most: float) -> bool:
        return bool(least <= most if self.score.logits else 0 <= least <= most <= 1)

    def _streamed(self, items: Iterable[Any], cutoffs: Floats) -> Iterator[Bools]:
        """A cut-off is for one pixel, so only groups need to know where a case ends."""
        done, axes = 0, self.score.axes
        for item in items:
            two = isinstance(item, tuple | list) and len(item) == 2 and batches.is_array(item[0])
            if two and (isinstance(item, tuple) or len(item[0].shape) > 1):
                raise InputError("a case is a pair: to predict, give the outputs without the mask")
            scans = batches.array_of(item, "outputs")
            if scans.size < 2:
                raise RowError(done, batches.NOT_PIXELS)
            size = batches.batch_shape(scans.shape, axes, done)[0] if axes and cutoffs.ndim else 1
            bars = cutoffs[done : done + size] if cutoffs.ndim else cutoffs
            if bars.size < size:
                raise InputError("there are more cases than groups")
            found = self._reaching(
                scans.reshape(size, -1), bars, logits=self.score.logits, first=done
            )
            yield found.reshape(scans.shape)
            done += size
        if cutoffs.ndim and done < len(cutoffs):
            raise InputError(
                f"there are {done:,} cases but {len(cutoffs):,} groups. Batches need the study's "
                "`axes`"
            )


def _checked_pair(case: int, pair: Any) -> tuple[Any, Any]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InputError("give each case's true mask: as `labels`, or in pairs (outputs, mask)")
    if any(part is _ENDED for part in pair):
        fewer = "outputs" if pair[0] is _ENDED else "labels"
        raise InputError(f"the {fewer} end after {case:,} cases, and the others go on")
    scan = batches.array_of(pair[0], "outputs")
    truth = batches.array_of(pair[1], "labels", floating=False)
    if scan.squeeze().shape != truth.squeeze().shape:
        raise RowError(case, f"the outputs have shape {scan.shape}, but the labels {truth.shape}")
    return scan, truth


def _looks_one_hot(true: Bools, axes: int | None) -> bool:
    """Whether along some axis no pixel is true twice, and most are true once. Some may be void."""
    true, found = true.squeeze(), np.count_nonzero(true)
    if true.ndim < 2 or true.ndim == axes == 2:
        return False
    return any(
        true.size / 2 < found * length <= true.size and true.sum(axis=axis).max() == 1
        for axis, length in enumerate(true.shape)
    )


@lru_cache(maxsize=16)
def _spread(pixels: int) -> Ints:
    """Places that are spread evenly, and line up with no row or column of a scan."""
    return (np.arange(_SAMPLED) * (5**0.5 - 1) / 2 % 1 * pixels).astype(np.int64)
