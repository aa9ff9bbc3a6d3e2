"""What sealing, a tally and the server's sum cost, for the largest pool there can be."""

import tempfile
import time
import tracemalloc
from base64 import b64decode
from pathlib import Path

from printing import table

import fedcredal as fc
from fedcredal.site.keeper import _key


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def measured(sites, rows, folder):
    keepers = [fc.Keeper.create(Path(folder, f"{sites} {name}")) for name in "ab"]
    study = fc.Study(
        score="absolute",
        epsilon=1,
        guarantee="pooled",
        threshold_range=(0.5, 2),
        sites={f"site {k}": rows for k in range(sites)},
        keepers={name: keeper.public_key for name, keeper in zip("ab", keepers, strict=True)},
    )
    releases, sealing = timed(
        lambda: [
            fc.release(study, [0] * rows, [k / sites] * rows, site=site)
            for k, site in enumerate(study.sites)
        ]
    )
    with keepers[0]._opened(write=False) as database:
        key, place = _key(database), study.roster.keepers.index(keepers[0].public_key)
    shares = [(b64decode(release.sealed.shares[place]), release.mark) for release in releases]
    opening = timed(lambda: all(key.open(*share) for share in shares))[1]
    first, tally = timed(lambda: keepers[0].tally(releases))
    tracemalloc.start()
    second = keepers[1].tally(releases)
    held = tracemalloc.get_traced_memory()[1] + sum(len(r.to_json()) for r in releases)
    tracemalloc.stop()
    adding = timed(lambda: fc.aggregate(study, [*releases, first, second]))[1]
    seconds = (f"{each:.3f}" for each in (opening, tally, adding))
    return f"{sites:,}", f"{1000 * sealing / sites:.1f}", *seconds, f"{held / 1e6:.0f}"


def report():
    header = ["Sites", "A release, ms", "Opening the shares, s", "A tally, s", "Aggregate, s"]
    with tempfile.TemporaryDirectory() as folder:
        rows = [measured(sites, each, folder) for sites, each in ((100, 50), (20_000, 1))]
    table("Tallies", [*header, "Releases and tally, MB"], rows)
