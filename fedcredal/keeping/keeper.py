"""A keeper: one file, with its key and the record of all that it has added up."""

import binascii
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from fedcredal import databases
from fedcredal.errors import InputError
from fedcredal.files import PathLike
from fedcredal.inputs.names import listed
from fedcredal.keeping.batches import question_of, terms_of
from fedcredal.keeping.tally import Sum, Tally, batch_name
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.privacy.sealing import PrivateKey, hpke
from fedcredal.privacy.sharing import Sharing
from fedcredal.study.site_document import SiteDocument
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
            if not databases.create(Path(path).expanduser().absolute(), fill):
                raise OSError("it exists, and a keeper is never overwritten")
        return cls(path)

    def check_ready(self) -> None:
        """Raise unless it could open shares and record a sum now."""
        hpke()
        with self._opened(write=True) as database:
            self._own_key(database)
            database.execute(f"PRAGMA user_version = {VERSION}")

    def prove(self, challenges: Iterable[bytes]) -> bytes | None:
        """What is in the challenge that was sealed to its key, if there is one."""
        with self._opened(write=False) as database:
            key = self._own_key(database)
        return next(filter(None, (key.open(own, CHALLENGE) for own in challenges)), None)

    def check(self, documents: Iterable[SiteDocument]) -> str:
        """Raise whatever `tally` would, and record nothing.

        Returns
        -------
        str
            A short public name for the sealed documents. A tally cannot be undone, so the keepers
            should see that they all have the same name before any of them tallies.
        """
        given = _sealed_among(documents)
        with self._opened(write=True) as database:
            key = self._own_key(database)
            for batch in _new_batches(given, _stored(database, given)):
                terms_of(batch.values())
                for mark, document in batch.items():
                    self._share(key, mark, document)
        return batch_name(mark.hex() for mark in given)

    def tally(self, documents: Iterable[SiteDocument]) -> Tally:
        """Add up this keeper's shares, with noise. No share is ever in two sums.

        Parameters
        ----------
        documents : list of Release, Survey or Recheck
            The answers to one question. Those that are not sealed are passed over. Give the
            earlier ones again with any that came late: their stored sum is returned, beside a
            new one.

        Returns
        -------
        Tally
            To give to `aggregate`, `refine` or `monitor`, with the same documents.
        """
        given = _sealed_among(documents)
        with self._opened(write=True) as database:
            key, sums = self._own_key(database), _stored(database, given)
            sums += [self._added(database, key, batch) for batch in _new_batches(given, sums)]
        subject = next(iter(given.values())).subject
        return Tally(keeper=self.public_key, subject=subject, sums=sums)

    def __repr__(self) -> str:
        return f"Keeper({str(self.path)!r})"

    def _added(
        self, database: sqlite3.Connection, key: PrivateKey, batch: dict[bytes, SiteDocument]
    ) -> Sum:
        """A new sum, which is recorded before it can leave."""
        (blocks, cells), epsilon = terms_of(batch.values())
        shares = (self._share(key, mark, document) for mark, document in batch.items())
        made = Sum(
            sites={document.site: mark.hex() for mark, document in batch.items()},
            epsilon=epsilon,
            shape=(blocks, cells),
            total=Sum.spelled(Sharing().noisy_sum(shares, cells, epsilon, OpenDPNoise())),
        )
        added = database.execute("INSERT INTO sums VALUES (NULL, ?)", [made.model_dump_json()])
        records = [(mark, added.lastrowid) for mark in sorted(batch)]
        database.executemany("INSERT INTO marks VALUES (?, ?)", records)
        return made

    def _share(self, key: PrivateKey, mark: bytes, document: SiteDocument) -> Keys:
        sealed = document.sealed
        assert sealed
        if self.public_key not in sealed.keepers or len(sealed.shares) != len(sealed.keepers):
            raise InputError(f"{_title(document)} has no share for the keeper {self.path}")
        try:
            share = binascii.a2b_base64(sealed.shares[sealed.keepers.index(self.public_key)])
        except ValueError:
            share = b""
        opened = key.open(share, mark)
        if opened is None or len(opened) != 8 * sealed.shape[0] * sealed.shape[1]:
            raise InputError(
                f"{_title(document)} does not open: it was changed, or its share was sealed for "
                "another site or question. Nothing was tallied. Get a fresh copy from the site"
            )
        return np.frombuffer(opened, dtype="<u8").reshape(sealed.shape)

    def _own_key(self, database: sqlite3.Connection) -> PrivateKey:
        if (key := _key(database)).public_key != self.public_key:
            raise OSError("it is now another keeper's file")
        return key

    @contextmanager
    def _opened(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with _reporting(self.path):
            if not self.path.is_file():
                raise OSError("there is no such file. `fedcredal keeper create` makes one")
            with databases.transaction(self.path, write=write) as database:
                if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                    raise OSError("it is not a keeper's file")
                if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                    raise OSError("a newer fedcredal wrote it. Upgrade fedcredal")
                yield database


def _sealed_among(documents: Iterable[SiteDocument]) -> dict[bytes, SiteDocument]:
    """The sealed ones, by their marks."""
    if isinstance(documents, SiteDocument):
        raise InputError("give the releases, surveys or rechecks as a list")
    found: dict[bytes, SiteDocument] = {}
    for document in documents:
        if not isinstance(document, SiteDocument):
            kind = type(document).__name__
            raise InputError(f"a keeper takes releases, surveys or rechecks, not a {kind}")
        if document.sealed:
            if (mark := document.mark) in found:
                raise InputError(f"{_title(document)} is given twice")
            found[mark] = document
    if not found:
        raise InputError("nothing here is sealed. Only pooled sites of a study with `keepers` seal")
    first = next(iter(found.values()))
    for other in found.values():
        if (other.kind, other.subject) != (first.kind, first.subject):
            raise InputError(f"{_title(other)} answers another question than {_title(first)}")
    return found


def _stored(database: sqlite3.Connection, given: dict[bytes, SiteDocument]) -> list[Sum]:
    """The sums that some of these documents are in. Each must be given whole."""
    query, numbers = "SELECT number FROM marks WHERE mark IN ({})", set[tuple[int]]()
    marks: Sequence[bytes] = list(given)
    for part in (marks[start : start + 500] for start in range(0, len(marks), 500)):
        numbers.update(database.execute(query.format(",".join("?" * len(part))), part))
    sums = []
    for number in sorted(numbers):
        [text] = database.execute("SELECT content FROM sums WHERE number = ?", number).fetchone()
        sums.append(stored := Sum.model_validate_json(text))
        if absent := [s for s, mark in stored.sites.items() if bytes.fromhex(mark) not in given]:
            error = PartialBatchError(
                f"some of these were already tallied together with {listed(absent)}, and a share "
                "is never put in a second sum. Give those sites' files too, to get the stored sum"
            )
            error.absent = {site: stored.sites[site] for site in absent}
            raise error
    return sums


def _new_batches(
    given: dict[bytes, SiteDocument], stored: Sequence[Sum]
) -> list[dict[bytes, SiteDocument]]:
    """The documents that are in no stored sum, as they would be added up."""
    done = {mark for earlier in stored for mark in earlier.sites.values()}
    batches: dict[object, dict[bytes, SiteDocument]] = {}
    for mark, document in given.items():
        if mark.hex() not in done:
            batches.setdefault(question_of(document), {})[mark] = document
    times = Counter((question_of(document), document.site) for document in given.values())
    if twice := [site for (_, site), count in times.items() if count > 1]:
        raise InputError(f"more than one answer comes from {listed(twice)}")
    return list(batches.values())


def _title(document: SiteDocument) -> str:
    return f"the {document.kind} of site {document.site!r}"


def _key(database: sqlite3.Connection) -> PrivateKey:
    match database.execute("SELECT value FROM secret").fetchall():
        case [(bytes(secret),)] if len(secret) == 32:
            return PrivateKey(secret)
    raise OSError("its key is damaged")


def _reporting(path: PathLike) -> AbstractContextManager[None]:
    return databases.reporting(f"the keeper's file {path}")
