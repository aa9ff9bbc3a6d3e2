"""A table with each row's region added, a batch at a time."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl

from fedcredal.credal.measures import Uncertainty, uncertainty
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.study import PROTOTYPE, checked_alpha
from fedcredal.federation.study_table import StudyTable
from fedcredal.inputs.cells import find_columns, names_in
from fedcredal.inputs.delimited import LINE
from fedcredal.inputs.names import name_of
from fedcredal.inputs.tables import Progress
from fedcredal.types import Bools, Floats


@dataclass(frozen=True)
class Predictions:
    """Which columns to add. `at` lists the labels at which a regression's contour is wanted."""

    predictor: Predictor
    alpha: float | None = None
    site: str | None = None
    contours: bool = False
    at: tuple[float, ...] = ()
    uncertainty: bool = False
    prefix: str = ""

    def header(self, source: StudyTable) -> list[str]:
        """The table's own columns, and then the new ones."""
        added = [self.prefix + name for name in self._names()]
        for name, places in zip(added, find_columns(source.table.header, added), strict=True):
            if places:
                raise InputError(
                    f"{source.table.path} already has a column named {name!r}. "
                    "Give --prefix TEXT to name the new columns apart"
                )
        return [*source.table.header, *added]

    def batches(
        self, source: StudyTable, site_column: str, *, typed: bool, progress: Progress | None = None
    ) -> Iterator[pl.DataFrame]:
        """If `typed`, the model's outputs become numbers. All other cells stay as they are."""
        rows, strangers = 0, set[str]()
        has_sites = source.has_other(site_column)
        for batch in source.table.batches(progress):
            with source.table.located(batch[LINE]):
                outputs = source.outputs(batch)
                added = [pl.Series(f"new {k}", cells) for k, cells in enumerate(self._of(outputs))]
            if has_sites and len(strangers) < 20:
                names = names_in(source.cells(batch, site_column), required=False)[0]
                strangers |= set(names) - {
                    "",
                    *([self.site] if self.site else self.predictor.sites),
                }
            if typed:
                batch = source.with_numbers(batch, outputs)
            rows += len(batch)
            yield batch.drop(LINE).hstack(added)
        if not rows:
            raise InputError(f"{source.table.path} has no rows")
        if strangers:
            listed = ", ".join(f"{name!r:.40}" for name in sorted(strangers)[:20])
            text = f"the table has rows of sites at which this rule promises nothing: {listed}"
            warnings.warn(text, FedcredalWarning, stacklevel=1)

    def _names(self) -> list[str]:
        study = self.predictor.study
        classes = [name_of(label) for label in study.classes or ()]
        if self.uncertainty and not classes:
            raise InputError("uncertainty is measured over classes, and this study has none")
        if self.at and (classes or study.score == PROTOTYPE):
            raise InputError("--at is for regression. With classes, give --contours")
        if study.score == PROTOTYPE:
            return ["p_value", "inside"]
        if not classes:
            if self.contours and not self.at:
                raise InputError("for regression, say where the contour is wanted: --at LABEL")
            return ["interval_lower", "interval_upper", *(f"contour_{name_of(y)}" for y in self.at)]
        contours = [f"contour_{name}" for name in classes] * self.contours
        measures = [f"uncertainty_{measure.name}" for measure in fields(Uncertainty)]
        return ["set", "set_size", *contours, *measures * self.uncertainty]

    def _of(self, outputs: Floats) -> list[Any]:
        predictor, study, site = self.predictor, self.predictor.study, self.site
        if study.score == PROTOTYPE:
            values = predictor.p_values(outputs, site=site)
            return [
                values,
                values > checked_alpha(study.alpha if self.alpha is None else self.alpha),
            ]
        if not study.classes:
            columns: list[Any] = [
                *predictor.predict_interval(outputs, alpha=self.alpha, site=site).T
            ]
            return [
                *columns,
                *(predictor.contour(outputs, self.at, site=site).T if self.at else ()),
            ]
        sets = predictor.predict_set(outputs, alpha=self.alpha, site=site)
        columns = [_spelled(sets, [name_of(label) for label in study.classes]), sets.sum(axis=1)]
        if not (self.contours or self.uncertainty):
            return columns
        contours = predictor.contour(outputs, site=site)
        if self.contours:
            columns += [*contours.T]
        if self.uncertainty:
            measured = uncertainty(contours)
            columns += [getattr(measured, measure.name) for measure in fields(measured)]
        return columns


def _spelled(sets: Bools, classes: list[str]) -> pl.Series:
    """Each set's classes, joined by "|". A name that holds one is quoted as in JSON."""
    names = [json.dumps(n, ensure_ascii=False) if {"|", '"'} & set(n) else n for n in classes]
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    keys = packed.view(f"V{packed.shape[1]}" if packed.shape[1] > 1 else np.uint8).ravel()
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    spelled = ["|".join(names[k] for k in np.flatnonzero(sets[row])) for row in first]
    return pl.Series(spelled).gather(codes)
