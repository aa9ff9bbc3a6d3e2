"""A site's record of what it has released, and the budget that limits it."""

import hmac
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from fedcredal.errors import BudgetError
from fedcredal.federation.budget import FIRST_RELEASE, Budget
from fedcredal.federation.files import PathLike
from fedcredal.federation.ledger_file import Entry, opened
from fedcredal.federation.pooling import check_pool
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample
from fedcredal.federation.site import admitted, site_name, site_step
from fedcredal.federation.study import Study
from fedcredal.privacy.noise import OpenDPNoise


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
        self.budget = None if budget is None else Budget.of(budget)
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
            rows = file.digest(sample)
            table = rows if whole is None else file.digest(whole)
            entries = file.entries()
            if entry := _find(entries, study, site):
                return Answer(entry.release, stored=True, changed=entry.rows_digest != rows)
            cost = self._cost(study, sample.size, site, account(entries, site, {rows, table}))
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
            raise _changed(site)
        return answer

    def check(
        self, study: Study, sample: Sample, site: str, *, whole: Sample | None = None
    ) -> None:
        """Raise what `unchanged_answer` would, without spending or drawing anything."""
        site = site_name(site)
        self.check_allowed(study)
        entries, digests = self.entries(), []
        if entries:
            with opened(self.path, write=False) as file:
                digests = [file.digest(rows) for rows in (sample, whole or sample)]
        if not (entry := _find(entries, study, site)):
            self._cost(study, sample.size, site, account(entries, site, digests))
        elif entry.rows_digest != digests[0]:
            raise _changed(site)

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
        return entries if site is None else account(entries, site_name(site))

    def calibrated_on(self, study: Study, sample: Sample, site: str) -> bool:
        """Whether these are the rows behind the site's release, or their whole table."""
        if not (entry := _find(self.entries(), study, site)):
            return False
        with opened(self.path, write=False) as file:
            return file.digest(sample) in entry.digests

    def hold_back_key(self, study: Study, site: str) -> bytes:
        """A secret that picks the rows to hold back: the same on a rerun, new for each release."""
        purpose = f"hold back {study.fingerprint} {site_name(site)}"
        with opened(self.path, write=True) as file:
            return hmac.digest(file.secret(), purpose.encode(), "sha256")

    def _cost(self, study: Study, size: int, site: str, earlier: list[Entry]) -> Budget | None:
        """What the release would cost, if the site can afford it; None if it is not private."""
        method = admitted(study, size, site)
        check_pool(study, size, site)
        if method.epsilon is None:
            return None
        cost = Budget(Decimal(str(method.epsilon)), Decimal(str(method.delta)))
        earlier = [entry for entry in earlier if entry.epsilon is not None]
        before = Budget.total(entry.cost for entry in earlier)
        after = Budget.total([before, cost])
        limit = self.budget or FIRST_RELEASE
        if (self.budget or not earlier) and after.within(limit):
            return cost
        others = ", ".join(sorted({repr(entry.site) for entry in earlier if entry.site != site}))
        alias = f" (counting releases as {others}: the same rows or name)" if others else ""
        rule = "Its budget is" if self.budget else "With no budget it may make one release, up to"
        raise BudgetError(
            f"site {site!r} has spent {before}{alias}, and this release costs {cost}. {rule} "
            f"{limit}. Nothing was spent. The release needs a total budget (--budget) of at least "
            f"{','.join(after.spelled()[: 1 + (after.delta > FIRST_RELEASE.delta)])}"
        )


def _changed(site: str) -> BudgetError:
    return BudgetError(
        f"site {site!r} has already answered this study, from other rows: the table, or the share "
        "held back, has changed. Nothing was spent. Send the stored release (`fedcredal ledger "
        "--export FOLDER`), or agree on a new study with another `name`"
    )


def _find(entries: list[Entry], study: Study, site: str) -> Entry | None:
    return next((e for e in entries if (e.study, e.site) == (study.fingerprint, site)), None)


def account(entries: list[Entry], site: str, rows: Iterable[str] = ()) -> list[Entry]:
    """The site's entries, and those of every name under which the same rows were released."""
    names, digests, found = {site.casefold()}, set(rows), -1
    while True:
        linked = [e for e in entries if e.site.casefold() in names or e.digests & digests]
        if len(linked) == found:
            return linked
        found = len(linked)
        names |= {entry.site.casefold() for entry in linked}
        digests = digests.union(*(entry.digests for entry in linked))
