"""A site's record of what it has released, and the budget that limits it."""

import hmac
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Context, Decimal, InvalidOperation
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from platformdirs import user_state_path

from fedcredal.errors import BudgetError, InputError
from fedcredal.federation.files import PathLike
from fedcredal.federation.ledger_file import Entry, LedgerFile, opened
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample
from fedcredal.federation.site import admitted, site_name, site_step
from fedcredal.federation.study import Study
from fedcredal.privacy.noise import OpenDPNoise

# Enough digits to add any floats exactly.
_EXACT = Context(prec=1000)


class Budget(NamedTuple):
    """An amount of privacy loss, in exact decimals."""

    epsilon: Decimal
    delta: Decimal

    def __str__(self) -> str:
        return f"epsilon = {float(self.epsilon):.15g}, delta = {float(self.delta):.15g}"


FIRST_RELEASE = Budget(Decimal(4), Decimal("1e-5"))


@dataclass(frozen=True)
class Answer:
    """`stored`: the study was answered before. `changed`: with other rows. Keep both local."""

    release: Release
    stored: bool
    changed: bool


class Ledger:
    """Debits and stores each release before anything can be written or sent.

    `budget` is epsilon or (epsilon, delta): the most that a site may have spent in all, earlier
    releases included. Delta defaults to 1e-5. With no budget, a site may make one release, of at
    most epsilon = 4 and delta = 1e-5. See docs/privacy-officers.md.
    """

    def __init__(
        self, path: PathLike | None = None, budget: Any = None, *, allow_non_private: bool = False
    ) -> None:
        path = path or os.environ.get("FEDCREDAL_LEDGER")
        default = user_state_path("fedcredal", appauthor=False) / "ledger.sqlite"
        self.path = Path(path or default).expanduser().absolute()
        self.budget = None if budget is None else _budget(budget)
        self.allow_non_private = allow_non_private

    def answer(
        self, study: Study, sample: Sample, site: str, *, whole: Sample | None = None
    ) -> Answer:
        """The site's one release for this study: the stored one, or a new one that is paid for.

        `whole` is the table that `sample` was taken from, if rows were held back.
        """
        site = site_name(site)
        self.check_allowed(study)
        with opened(self.path, write=True) as file:
            rows = _digest(file, sample)
            table = rows if whole is None else _digest(file, whole)
            entries = file.entries()
            if entry := _find(entries, study, site):
                return Answer(entry.release, stored=True, changed=entry.rows_digest != rows)
            method = admitted(study, sample.size, site)
            cost = None
            if method.epsilon is not None:
                cost = Budget(Decimal(str(method.epsilon)), Decimal(str(method.delta)))
                self._check_budget(site, cost, _account(entries, site, {rows, table}))
            release = site_step(study, sample, site, OpenDPNoise())
            file.add(
                Entry(
                    time=datetime.now(UTC).isoformat(timespec="seconds"),
                    site=site,
                    study=study.fingerprint,
                    study_name=study.name,
                    epsilon=cost.epsilon if cost else None,
                    delta=cost.delta if cost else None,
                    budget=str(self.budget) if self.budget else None,
                    rows_digest=rows,
                    table_digest=table,
                    release_json=release.to_json(),
                )
            )
        return Answer(release, stored=False, changed=False)

    def unchanged_answer(
        self, study: Study, sample: Sample, site: str, *, whole: Sample | None = None
    ) -> Answer:
        """`answer`, but refuses if the rows have changed. Only the operator may learn of that."""
        answer = self.answer(study, sample, site, whole=whole)
        if answer.changed:
            raise BudgetError(
                f"site {site!r} has already answered this study, from other rows: the table, or "
                "the share held back, has changed. Nothing was spent. Send the stored release "
                "(`fedcredal ledger --export FOLDER`), or agree on a new study with another `name`"
            )
        return answer

    def check_allowed(self, study: Study) -> None:
        """Refuse a study that is not private, unless the site itself has allowed that."""
        if not study.private and not self.allow_non_private:
            raise BudgetError(
                "the study says `private = false`, so the release would hold exact scores of this "
                "site's rows. If you mean that, give --allow-non-private (in Python, "
                "Ledger(allow_non_private=True))"
            )

    def stored(self, study: Study, site: str) -> Release | None:
        """The site's earlier answer to this study. No table is needed."""
        entry = _find(self.entries(), study, site_name(site))
        return entry.release if entry else None

    def entries(self, site: str | None = None) -> list[Entry]:
        """Every release, oldest first; or those that count against one site's budget."""
        if not self.path.exists():
            return []
        with opened(self.path, write=False) as file:
            entries = file.entries()
        return entries if site is None else _account(entries, site_name(site), set())

    def calibrated_on(self, study: Study, sample: Sample) -> bool:
        """Whether these are the rows behind a release for the study, or their whole table."""
        entries = [entry for entry in self.entries() if entry.study == study.fingerprint]
        if not entries:
            return False
        with opened(self.path, write=False) as file:
            digest = _digest(file, sample)
        return any(digest in entry.digests for entry in entries)

    def hold_back_key(self, study: Study) -> bytes:
        """A secret that picks the rows to hold back: the same on a rerun, new for each study."""
        with opened(self.path, write=True) as file:
            return hmac.digest(file.secret(), b"hold back " + study.fingerprint.encode(), "sha256")

    def _check_budget(self, site: str, cost: Budget, earlier: list[Entry]) -> None:
        earlier = [entry for entry in earlier if entry.epsilon is not None]
        before = spent(earlier)
        after = Budget(*map(_EXACT.add, before, cost))
        limit = self.budget or FIRST_RELEASE
        if (self.budget or not earlier) and all(map(Decimal.__le__, after, limit)):
            return
        others = ", ".join(sorted({repr(entry.site) for entry in earlier if entry.site != site}))
        alias = f" (counting releases as {others}: the same rows or name)" if others else ""
        rule = "Its budget is" if self.budget else "With no budget it may make one release, up to"
        raise BudgetError(
            f"site {site!r} has spent {before}{alias}, and this release costs {cost}. {rule} "
            f"{limit}. Nothing was spent. The release needs a total budget (--budget) of at least "
            f"{after.epsilon.normalize(_EXACT):f},{max(after.delta, FIRST_RELEASE.delta):g}"
        )


def spent(entries: Iterable[Entry]) -> Budget:
    """The total of the private releases among `entries`."""
    costs = [(entry.epsilon or Decimal(0), entry.delta or Decimal(0)) for entry in entries]
    return Budget(*(reduce(_EXACT.add, (cost[k] for cost in costs), Decimal(0)) for k in (0, 1)))


def _budget(given: Any) -> Budget:
    parts = given.split(",") if isinstance(given, str) else np.ravel(np.array(given, object))
    try:
        epsilon, delta = [Decimal(str(part)) for part in (*parts, FIRST_RELEASE.delta)][:2]
        if len(parts) <= 2 and 0 < epsilon < 10**9 and 0 <= delta < 1:
            return Budget(epsilon, delta)
    except (InvalidOperation, ValueError):
        pass
    raise InputError(
        f"a budget is a positive epsilon, and optionally a delta below 1, such as 2 or 0.5,1e-5; "
        f"not {given!r:.60}"
    )


def _find(entries: list[Entry], study: Study, site: str) -> Entry | None:
    return next((e for e in entries if (e.study, e.site) == (study.fingerprint, site)), None)


def _account(entries: list[Entry], site: str, digests: set[str]) -> list[Entry]:
    """The site's entries, and those of every name under which the same rows were released."""
    names, found = {site.casefold()}, -1
    while True:
        linked = [e for e in entries if e.site.casefold() in names or e.digests & digests]
        if len(linked) == found:
            return linked
        found = len(linked)
        names |= {entry.site.casefold() for entry in linked}
        digests = digests.union(*(entry.digests for entry in linked))


def _digest(file: LedgerFile, sample: Sample) -> str:
    """A keyed hash of the scores and who shares them, whatever the order of the rows.

    Single precision hides the last digits, which file formats round differently.
    """
    with np.errstate(over="ignore"):
        columns = (sample.values.astype(np.float32) + 0).reshape(len(sample.values), -1).T
    keys = np.zeros(len(sample.values), dtype=np.uint64)
    for column in columns:
        keys += column.view(np.uint32)
        for _ in range(2):  # Mix the bits, so that sums of different rows do not coincide.
            keys *= np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(31)
    if sample.people is not None:
        rows, keys = keys + np.uint64(1), np.zeros(sample.size, dtype=np.uint64)
        np.add.at(keys, sample.people, rows)
    return hmac.digest(file.secret(), np.sort(keys).astype("<u8").tobytes(), "sha256").hex()
