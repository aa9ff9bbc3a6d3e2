"""A site's record of what it has released, and the budget that limits it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from fedcredal.errors import BudgetError, InputError
from fedcredal.files import PathLike
from fedcredal.inputs.names import NO_COLUMN, name_of
from fedcredal.site import ledger_file
from fedcredal.site.account import Account
from fedcredal.site.admission import site_name
from fedcredal.site.budget import Budget
from fedcredal.site.ledger_entry import LedgerEntry
from fedcredal.site.ledger_file import LedgerFile
from fedcredal.site.person_column import PersonColumn
from fedcredal.site.spending import Totals, linked
from fedcredal.study.release import Release
from fedcredal.study.study import Study

log = logging.getLogger("fedcredal.ledger")


class Ledger:
    """A site's budget. Each release is debited and stored before it can be written or sent.

    Parameters
    ----------
    path : str or Path, optional
        The ledger's file, which the first release starts. By default it is $FEDCREDAL_LEDGER, or
        one in the user's state folder: the one that the commands use.
    budget : float or (float, float), optional
        Epsilon, or (epsilon, delta): the most that any person may have paid, over all cohorts.
        Rows with no identifier may pay it in each cohort. Delta defaults to 1e-5. With no budget,
        each may be in one release, of at most epsilon = 4 and delta = 1e-5.
    allow_non_private : bool
        Whether to answer a study that says `private = false`.
    identity : str, optional
        The `identity` that the file must have. Another ledger, or none, is then refused.
    must_exist : bool
        Refuse a missing file, and never start one.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> ledger = Ledger(tempfile.mkdtemp() + "/ledger.sqlite", budget=3)
    >>> study, rows = fc.Study(score="absolute", epsilon=1), ([0] * 1000, range(1000))
    >>> first = fc.release(study, *rows, site="north", ledger=ledger)
    >>> fc.release(study, *rows, site="north", ledger=ledger) == first, len(ledger.entries())
    (True, 1)
    """

    def __init__(
        self,
        path: PathLike | None = None,
        budget: Any = None,
        *,
        allow_non_private: bool = False,
        identity: str | None = None,
        must_exist: bool = False,
    ) -> None:
        path = path or os.environ.get("FEDCREDAL_LEDGER")
        default = user_state_path("fedcredal", appauthor=False) / "ledger.sqlite"
        self.path = Path(path or default).expanduser().absolute()
        self.budget = None if budget is None else Budget.of(budget)
        self.allow_non_private = allow_non_private
        self.identity = identity
        self.must_exist = must_exist or identity is not None
        self._entries_seen = 0

    def entries(self, site: str | None = None) -> list[LedgerEntry]:
        """Everything released, oldest first; or what counts against one site's budget."""
        with self.opened(write=False) as file:
            entries = file.entries() if file else []
        return entries if site is None else linked(entries, site_name(site))

    def stored(self, study: Study, site: str, cohort: str | None = None) -> Release | None:
        """The site's latest release for this study, if there is one. No table is needed."""
        entries = (e for e in reversed(self.entries()) if e.study in study.fingerprints)
        own = (entry for entry in entries if entry.is_of("release", site_name(site), cohort))
        return next((entry.release for entry in own), None)

    def totals(self, site: str) -> Totals:
        """What a site's people and rows have paid."""
        with self.opened(write=False) as file:
            return Account(file, site_name(site)).totals()

    def person_column(self, site: str) -> PersonColumn | None:
        """The column that last named the site's people, or else its answer that none does."""
        with self.opened(write=False) as file:
            said = file.person_columns([site_name(site)]) if file else []
        named = [column for column, _ in said if column.header != NO_COLUMN]
        return named[-1] if named else said[-1][0] if said else None

    def same_identifiers(self, site: str, header: str) -> None:
        """Record that this column holds the same identifiers as all the site's earlier tables.

        It is for a column that was renamed, or for a ledger from before fedcredal 0.4. If it is not
        true, people who return are taken for new ones, and can pay more than the ledger shows.
        """
        if name_of(header) in ("", NO_COLUMN) or not self.totals(site).people:
            raise InputError(
                f"{header!r} is no header, or site {site!r} has no identified people in {self.path}"
            )
        with self.opened(write=True) as file:
            assert file
            file.add_person_column(site_name(site), PersonColumn(name_of(header)), same=True)

    def start(self) -> bool:
        """Make the file if this ledger has never had one, and say whether it did."""
        if new := not (self.must_exist or self.path.exists()):
            ledger_file.create(self.path)
        with self.opened(write=True):
            return new

    @contextmanager
    def opened(self, *, write: bool) -> Iterator[LedgerFile | None]:
        """A transaction; None for a reader of a ledger that has not been started.

        Once the file has been seen, it must stay the same ledger, and lose no entry.
        """
        unused = not (self.must_exist or self.path.exists())
        if unused and not write:
            yield None
            return
        if unused:
            ledger_file.create(self.path)
            log.warning("Started a new ledger, in which nothing has been spent: %s", self.path)
        with ledger_file.opened(self.path, write=write) as file:
            self._recognise(file)
            yield file
            seen = len(file.entries())
        self._entries_seen = seen

    def _recognise(self, file: LedgerFile) -> None:
        self.identity, self.must_exist = self.identity or file.identity, True
        if file.identity != self.identity or len(file.entries()) < self._entries_seen:
            raise BudgetError(
                f"{self.path} is not the ledger that was in use, or is an older copy of it, so it "
                "does not show all that was spent. Put the right one back. Nothing was released"
            )
