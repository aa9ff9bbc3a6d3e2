"""Noticing that an audit is on the rows that a site calibrated on."""

from fedcredal.server.predictor import Predictor
from fedcredal.site.answering import looked_up
from fedcredal.site.copies import copied
from fedcredal.site.ledger import Ledger
from fedcredal.site.rows import SiteRows
from fedcredal.site.table_keys import among
from fedcredal.types import Ints

_EFFECT = "Coverage on them says nothing about new rows"


def reuse(
    predictor: Predictor,
    rows: SiteRows,
    sites: dict[str, Ints | None],
    ledger: Ledger | None,
) -> str | None:
    """A warning if the audited rows seem to have calibrated the predictor.

    `sites` has the rows of each site that may be among them; None for all the rows.
    """
    study = predictor.study
    entries = [entry for entry in ledger.entries() if entry.kind == "release"] if ledger else []
    for release in (release for release in predictor.releases if release.site in sites):
        own = rows.take(sites[release.site])
        made = [e for e in entries if e.site == release.site and e.release == release]
        if ledger and made and made[0].digest:  # Format 1 kept nothing to know the rows by.
            # Identifiers are a site's own, so they count only if the rows are surely its.
            sure = sites[release.site] is not None or len({e.site for e in entries} & {*sites}) == 1
            with ledger.opened(write=False) as file:
                account, table = looked_up(file, study, release.site, own)
                shared = copied(table, set(made[0].marks.split()), account.sketch(made[0]))
                if sure and (count := among(table.named, account.people_used(made[0])).sum()):
                    shared = shared or f"{count:,} of the same people"
            if shared:
                return f"This table has {shared} as site {release.site!r} calibrated on. {_EFFECT}."
        elif release.rows == own.size:
            return (
                f"These are as many as the calibration rows of site {release.site!r}, so they are "
                f"probably the same rows. {_EFFECT}."
            )
    return None
