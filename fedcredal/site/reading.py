"""The Reader, which checks a site's rows. Files, frames and arrays all hand it batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.data import arrays
from fedcredal.data.names import NO_COLUMN, listed, name_of
from fedcredal.errors import InputError, RowError
from fedcredal.site.roles import (
    Censoring,
    People,
    PersonFinder,
    SiteWatch,
    check_model,
    groups_in,
    sites_in,
)
from fedcredal.site.rows import PersonColumn, SiteRows
from fedcredal.study.layout import Layout
from fedcredal.study.tasks.intervals import CensoredTimes
from fedcredal.study.tasks.task import checked, mended
from fedcredal.types import Bools, Coded, Floats


@dataclass(frozen=True)
class Purpose:
    """What the rows are read for.

    Attributes
    ----------
    site
        If the table has a column of sites, only the rows that are marked with this one are read.
    by
        The names of further columns to keep.
    private
        Whether something private will be made. If not, a person may have several rows.
    needs_labels
        If this is false, the rows of an alert may come without labels.
    bears_invalid
        If this is true, a row whose outputs are not valid gets the worst score instead of causing
        an error, as long as such rows are few. A site that answers a server reads in this way.
    remembered
        The site's earlier answer to which column names people. It holds unless the table says.
    """

    site: str | None = None
    by: Sequence[str] = ()
    private: bool = True
    needs_labels: bool = True
    bears_invalid: bool = False
    remembered: PersonColumn | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Reading:
    """The rows that were read, the columns that were kept `by` name, and notes for the operator."""

    rows: SiteRows
    by: dict[str, Coded]
    notes: list[str]


class Reader:
    """Checks a table's rows against a study. Every error about the data is raised here.

    The `beside` columns are given apart from the table, by their roles, and then there is only
    one batch. The columns that are `taken` have a part that the layout does not know of.
    """

    def __init__(
        self,
        layout: Layout,
        purpose: Purpose,
        beside: Mapping[str, Any] | None = None,
        taken: Sequence[Any] = (),
    ) -> None:
        self.layout, self.study, self.purpose = layout, layout.study, purpose
        self.beside = dict(beside or {})
        counts_people = purpose.private or self.study.unit == "person"
        self.people = PersonFinder(layout, purpose.remembered, taken) if counts_people else None
        self._censoring = Censoring(layout, self.beside)
        self._site_watch = SiteWatch(layout, purpose.site, [*taken, *purpose.by])
        self._parts: dict[Any, list[Any]] = defaultdict(list)
        self._left_out, self._unlisted = Counter[str](), set[str]()

    def site_mask(self, column_at: Callable[[int], Any]) -> Bools | None:
        """Which rows of a batch are the site's, or None if all are."""
        if (column := self._column("site", column_at)) is None:
            self._site_watch.add(column_at)
            return None
        site = self.purpose.site and name_of(self.purpose.site)
        names, codes = sites_in(column, [*(self.study.sites or ()), *filter(None, [site])])
        if not site or names == [site]:
            return None
        counts = zip(names, np.bincount(codes).tolist(), strict=True)
        self._left_out.update({name: rows for name, rows in counts if name != site})
        return np.array([name == site for name in names])[codes]

    def add(self, outputs: Floats, labels: Any, column_at: Callable[[int], Any]) -> None:
        """Take in a batch. `column_at` gives the column at a place in the header."""
        score, parts = self.study.scoring, self._parts
        check_size(sum(map(len, parts["outputs"])) + len(outputs))
        # A prototype's rows are points, among which there is no worst.
        bears_invalid = self.purpose.bears_invalid and score.labelled
        outputs, invalid = mended(score, outputs) if bears_invalid else (outputs, None)
        parts["outputs"].append(checked(score, outputs))
        parts["invalid"].append(invalid)
        parts["labels"].append(self._labels(labels, len(outputs), column_at))
        if self.study.model:
            check_model(self.study, column=self._column("model", column_at))
        group = self._column("group", column_at) if self.study.groups else self.beside.get("group")
        groups, unlisted = groups_in(self.study, group, len(outputs))
        parts["groups"].append(groups)
        self._unlisted.update(unlisted)
        if self.people:
            self.people.add(column_at, self.beside.get("person"))
        for name in self._kept:
            values = self._column(name if name == "site" else f"by {name}", column_at)
            parts["by", name].append(arrays.coded(values, f"the values of {name!r}"))

    def result(self) -> Reading:
        if not sum(map(len, self._parts["outputs"])):
            others = f" of site {self.purpose.site!r}, but only of {listed(self._left_out)}"
            raise InputError(f"{self.layout.source} has no rows{others if self._left_out else ''}")
        outputs, labels, groups, invalid = map(
            self._joined, ("outputs", "labels", "groups", "invalid")
        )
        if groups is not None and groups.max() < 0:
            raise InputError(
                f"no row is in one of the study's groups ({listed(self.study.groups or ())}). They "
                f"are in {listed(sorted(self._unlisted))}"
            )
        self._censoring.check_settled()
        people = self.people.result(len(outputs)) if self.people else People()
        labels = _all_or_none(labels) if self.study.is_alert and labels is not None else labels
        rows = SiteRows(
            outputs, labels, people.numbers, groups, people.identifiers, invalid, people.column
        )
        by = {name: _merged(self._parts["by", name], name, len(rows)) for name in self._kept}
        return Reading(rows, by, self._notes(rows))

    @property
    def _kept(self) -> list[str]:
        has_sites = "site" in self.beside or self.layout.role("site")
        wanted = has_sites and not (self.purpose.private and self.purpose.site)
        return [*self.purpose.by, *(["site"] if wanted else [])]

    def _column(self, name: str, column_at: Callable[[int], Any]) -> Any:
        """A role's column, if there is one; or the column "by HEADER"."""
        if name in self.beside:
            return self.beside[name]
        header = self.layout.role(name) if name in self.layout.roles else name.removeprefix("by ")
        return None if header is None else column_at(self.layout.place(header))

    def _labels(self, labels: Any, rows: int, column_at: Callable[[int], Any]) -> Any:
        study, task = self.study, self.study.task
        optional = study.is_alert and not self.purpose.needs_labels
        if labels is None:
            if study.scoring.labelled and not optional:
                raise InputError(f"the score {study.score!r} needs each row's label")
            return None
        if not study.scoring.labelled:
            raise InputError(
                f"the score {study.score!r} takes no labels: its rows are the outcomes"
            )
        censored = self._censoring.read(column_at)
        if isinstance(task, CensoredTimes):
            truth: Any = task.labels(labels, censored)
        elif optional:
            truth = arrays.class_positions(labels, task.classes or (), optional=True)
        else:
            truth = task.labels(labels)
        if len(truth) != rows:
            raise InputError(f"there are {rows:,} rows of outputs but {len(truth):,} labels")
        return truth

    def _joined(self, name: str) -> Any:
        parts = self._parts.pop(name)
        return parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)

    def _notes(self, rows: SiteRows) -> list[str]:
        notes = []
        if self._left_out:
            others = (f"{name} ({count:,})" for name, count in self._left_out.most_common())
            notes.append(
                f"Left out {self._left_out.total():,} rows of other sites: {listed(others)}."
            )
        if self._unlisted and rows.groups is not None:
            notes.append(
                f"{np.count_nonzero(rows.groups < 0):,} rows are in no listed group, and have no "
                f"promise: {listed(sorted(self._unlisted))}."
            )
        return notes


def check_size(rows: int) -> None:
    if rows > arrays.MOST_ROWS:
        raise InputError(f"the table has more than the limit of {arrays.MOST_ROWS:,} rows")


def _all_or_none(labels: Any) -> Any:
    """An alert's labels, of which a missing one is -1; or None if all are missing."""
    if (missing := labels < 0).any() and not missing.all():
        raise RowError(
            int(missing.argmax()),
            f"the label is missing, as in {missing.sum():,} of {len(labels):,} rows. Those whose "
            "labels come first may not be typical. Wait for them all, or count only the share "
            "flagged: give --no-labels, or among a site file's `columns` "
            f'label = "{NO_COLUMN}"',
        )
    return None if missing.any() else labels


def _merged(parts: Sequence[Coded], name: str, rows: int) -> Coded:
    """The batches' names as one column."""
    names = sorted({name for seen, _ in parts for name in seen})
    places = {name: k for k, name in enumerate(names)}
    codes = np.concatenate([np.array([places[n] for n in seen])[codes] for seen, codes in parts])
    if len(codes) != rows:
        raise InputError(f"{name!r} must have one value for each of the {rows:,} rows")
    return names, codes
