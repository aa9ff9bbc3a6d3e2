"""A keeper: one file, with its key and the record of all that it has added up."""

import binascii
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from fedcredal.data import files
from fedcredal.data.files import PathLike
from fedcredal.data.names import listed
from fedcredal.errors import InputError
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.privacy.sharing import PrivateKey, Sharing, hpke
from fedcredal.site.batches import by_pool, terms_of
from fedcredal.site.tally import (
    FROM_THE_LEDGER,
    DocumentError,
    Sum,
    Tally,
    batch_name,
    check_once_each,
    if_a_keeper_is_lost,
    restoring,
    starting_again,
)
from fedcredal.study.release import SiteDocument
from fedcredal.study.study import Study
from fedcredal.types import Keys

VERSION = 1
_APPLICATION = int.from_bytes(b"fcrk")
CHALLENGE = b"fedcredal keeper challenge"
"""The context of a challenge. No mark has this length, so a share never opens as one."""


class PartialBatchError(InputError):
    """Only part of a stored sum's batch was given. `absent` has the other sites' marks."""

    absent: dict[str, str]


class Keeper:
    """A party that adds the noise for a pool's sites, once for all of them.

    Each site is private as long as one of the study's keepers is honest. A keeper's file holds its
    secret key and its record. Never use two copies of it, and never put back an older one.

    Parameters
    ----------
    path : str or Path
        A file that `Keeper.create` made.

    Attributes
    ----------
    public_key : str
        For the study's `keepers`.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> keepers = [Keeper.create(f"{tempfile.mkdtemp()}/{name}.keeper") for name in "ab"]
    >>> study = fc.Study(
    ...     score="absolute", epsilon=1, guarantee="pooled", threshold_range=(50, 200),
    ...     sites=dict.fromkeys(map(str, range(20)), 100),
    ...     keepers={"a": keepers[0].public_key, "b": keepers[1].public_key},
    ... )
    >>> releases = [fc.release(study, [0] * 100, range(100), site=site) for site in study.sites]
    >>> tallies = [keeper.tally(releases) for keeper in keepers]
    >>> 80 < fc.aggregate(study, releases + tallies).threshold() < 110
    True
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        with self._opened(write=False) as database:
            self.public_key = _key(database).public_key

    @classmethod
    def create(cls, path: PathLike) -> "Keeper":
        """Make a new keeper. No file is ever overwritten."""

        def fill(database: sqlite3.Connection) -> None:
            database.execute("CREATE TABLE secret (value BLOB NOT NULL)")
            database.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
            database.execute("CREATE TABLE sums (number INTEGER PRIMARY KEY, content)")
            database.execute("CREATE TABLE marks (mark PRIMARY KEY, number) WITHOUT ROWID")
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {VERSION}")

        hpke()
        with _reporting(path):
            if not files.create(Path(path).expanduser().absolute(), fill):
                raise OSError("it exists, and a keeper is never overwritten")
        return cls(path)

    def check_ready(self) -> None:
        """Raise an error unless this keeper could open shares and record a sum now."""
        hpke()
        with self._opened(write=True) as database:
            self._own_key(database)
            database.execute(f"PRAGMA user_version = {VERSION}")

    def prove(self, challenges: Iterable[bytes]) -> bytes | None:
        """Open the challenge that was sealed to this keeper's key, if there is one."""
        with self._opened(write=False) as database:
            key = self._own_key(database)
        return next(filter(None, (key.open(sealed, CHALLENGE) for sealed in challenges)), None)

    def check(
        self, documents: Iterable[SiteDocument], *, study: Study | None = None, anyway: bool = False
    ) -> str:
        """Raise whatever `tally` would, and record nothing.

        Returns
        -------
        str
            A short public name for the sealed documents. A tally cannot be undone, so the keepers
            should see that they all have the same name before any of them tallies.
        """
        with self._opened(write=True) as database:
            given, _, batches = _sorted_out(database, documents, study, anyway=anyway)
            key = self._own_key(database)
        for batch in batches:
            terms_of(batch)  # This refuses cells that cannot be added up.
            for document in batch:
                self._share(key, document)
        return batch_name(given)

    def tally(
        self, documents: Iterable[SiteDocument], *, study: Study | None = None, anyway: bool = False
    ) -> Tally:
        """Add up this keeper's shares, with noise. No share is ever in two sums.

        Parameters
        ----------
        documents : list of Release, Survey or Recheck
            The answers to one question. Those that are not sealed are passed over. Give the
            earlier ones again with any that came late: their stored sum is returned, beside a
            new one.
        study : Study, optional
            It tells the keeper which sites to wait for.
        anyway : bool
            Tally a part of a pool: a single site, sites that came late, or fewer than the `study`
            expects. That is otherwise refused, since each part gets noise of its own.

        Returns
        -------
        Tally
            To give to `aggregate`, `refine` or `monitor`, with the same documents.
        """
        with self._opened(write=True) as database:
            given, sums, batches = _sorted_out(database, documents, study, anyway=anyway)
            sums += [self._added(database, batch) for batch in batches]
        return Tally(keeper=self.public_key, subject=given.popitem()[1].subject, sums=sums)

    def __repr__(self) -> str:
        return f"Keeper({str(self.path)!r})"

    def _added(self, database: sqlite3.Connection, batch: list[SiteDocument]) -> Sum:
        """A new sum, which is recorded before it can leave."""
        (blocks, cells), epsilon = terms_of(batch)
        key = self._own_key(database)
        shares = (self._share(key, document) for document in batch)
        made = Sum(
            sites={document.site: document.mark.hex() for document in batch},
            epsilon=epsilon,
            shape=(blocks, cells),
            total=Sum.spelled(Sharing().noisy_sum(shares, cells, epsilon, OpenDPNoise())),
        )
        added = database.execute("INSERT INTO sums VALUES (NULL, ?)", [made.model_dump_json()])
        records = [(bytes.fromhex(mark), added.lastrowid) for mark in sorted(made.sites.values())]
        database.executemany("INSERT INTO marks VALUES (?, ?)", records)
        return made

    def _share(self, key: PrivateKey, document: SiteDocument) -> Keys:
        sealed = document.sealed
        assert sealed
        if self.public_key not in sealed.keepers:
            raise DocumentError(
                f"{_title(document)} was not sealed for the keeper {self.path}. A new keeper "
                f"cannot stand in for one of the study's. {if_a_keeper_is_lost(document.kind)}",
                document,
            )
        try:
            share = binascii.a2b_base64(sealed.shares[sealed.keepers.index(self.public_key)])
        except (ValueError, IndexError):
            share = b""
        opened = key.open(share, document.mark)
        if opened is None or len(opened) != 8 * sealed.shape[0] * sealed.shape[1]:
            raise DocumentError(
                f"{_title(document)} does not open, and nothing was tallied. Get a fresh copy "
                f"{FROM_THE_LEDGER}. If that fails too, every keeper must leave the site out, "
                "which works only if none has tallied it yet. Otherwise "
                f"{starting_again(document.kind)}",
                document,
            )
        return np.frombuffer(opened, dtype="<u8").reshape(sealed.shape)

    def _own_key(self, database: sqlite3.Connection) -> PrivateKey:
        """The key in the file, which must still be the one that this keeper was opened with."""
        if (key := _key(database)).public_key != self.public_key:
            raise OSError("it is now another keeper's file")
        return key

    @contextmanager
    def _opened(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with _reporting(self.path):
            if not self.path.is_file():
                raise OSError(
                    "there is no such file. `fedcredal keeper create` makes a keeper for a new "
                    "study, but cannot replace one that was lost"
                )
            with files.transaction(self.path, write=write) as database:
                if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                    raise OSError("it is not a keeper's file")
                if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                    raise OSError("a newer fedcredal wrote it. Upgrade fedcredal")
                yield database


def _sorted_out(
    database: sqlite3.Connection,
    documents: Iterable[SiteDocument],
    study: Study | None,
    *,
    anyway: bool,
) -> tuple[dict[str, SiteDocument], list[Sum], list[list[SiteDocument]]]:
    """The sealed documents by mark, the stored sums that hold some, and the rest in batches."""
    answers = list(documents)
    given = _sealed_among(answers)
    sums, batches = _stored(database, given), []
    done = {mark for stored in sums for mark in stored.sites.values()}
    for pool, together in by_pool(given):
        if batch := [given[mark] for mark in together if mark not in done]:
            batches.append(batch)
            if not anyway:
                expected = study.roster.pools.get(pool) if study else None
                _check_whole(batch, len(together), expected, answers)
    return given, sums, batches


def _sealed_among(documents: Sequence[SiteDocument]) -> dict[str, SiteDocument]:
    if not all(isinstance(document, SiteDocument) for document in documents):
        raise InputError("a keeper takes a list of releases, surveys or rechecks")
    if not (sealed := [document for document in documents if document.sealed]):
        raise InputError("nothing here is sealed. Only pooled sites of a study with `keepers` seal")
    for other in sealed:
        if (other.kind, other.subject) != (sealed[0].kind, sealed[0].subject):
            raise InputError(f"{_title(other)} answers another question than {_title(sealed[0])}")
    check_once_each(sealed)
    return {document.mark.hex(): document for document in sealed}


def _stored(database: sqlite3.Connection, given: dict[str, SiteDocument]) -> list[Sum]:
    """The sums that some of these documents are in. Each must be given whole."""
    query, sums = "SELECT number FROM marks WHERE mark = ?", []
    numbers = {row for mark in given for row in database.execute(query, [bytes.fromhex(mark)])}
    for number in sorted(numbers):
        [text] = database.execute("SELECT content FROM sums WHERE number = ?", number).fetchone()
        sums.append(stored := Sum.model_validate_json(text))
        if absent := {site: mark for site, mark in stored.sites.items() if mark not in given}:
            error = PartialBatchError(
                f"some of these were already tallied together with {listed(absent)}, and a share "
                f"is never put in a second sum. {restoring(next(iter(given.values())).kind)}"
            )
            error.absent = absent
            raise error
    return sums


def _check_whole(
    batch: Sequence[SiteDocument],
    with_tallied: int,
    expected: Sequence[str] | None,
    answers: Sequence[SiteDocument],
) -> None:
    """Refuse a batch that is only a part of its pool, as far as a keeper can tell."""
    sites, first = listed(document.site for document in batch), batch[0]
    alike = (answer for answer in answers if answer.kind == first.kind)
    answered = {a.site for a in alike if a.kind != "recheck" or a.layout == first.layout}
    if missing := [site for site in expected or () if site not in answered]:
        cause = f"there is no {first.kind} from {listed(missing)} yet"
    elif len(batch) < with_tallied:
        cause = f"{sites} came after the rest of the pool was tallied"
    elif len(batch) == 1 and not expected:
        cause = f"{sites} is the only site of its pool here"
    else:
        return
    raise InputError(
        f"{cause}. Each part of a pool that is tallied by itself adds a draw of noise from every "
        "keeper, for good, so nothing was tallied. Wait until all the files have come. If no more "
        "will, give --anyway (in Python, anyway=True)"
    )


def _title(document: SiteDocument) -> str:
    return f"the {document.kind} of site {document.site!r}"


def _key(database: sqlite3.Connection) -> PrivateKey:
    match database.execute("SELECT value FROM secret").fetchall():
        case [(bytes(secret),)] if len(secret) == 32:
            return PrivateKey(secret)
    raise OSError("its key is damaged")


def _reporting(path: PathLike) -> AbstractContextManager[None]:
    return files.reporting(f"the keeper's file {path}")
