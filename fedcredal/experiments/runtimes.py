"""One study run through Flower: in its simulation, or in a deployment on this machine."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fedcredal.errors import InputError
from fedcredal.experiments.seeded import SeededNoise
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample, prepare
from fedcredal.federation.scoring import Scorer, checked_labels, output_columns, output_matrix
from fedcredal.federation.site import admitted, site_name, site_step
from fedcredal.federation.study import Study
from fedcredal.federation.values import digest
from fedcredal.flower.processes import exit_on_sigterm
from fedcredal.flower.relay import WARNING, warn_again
from fedcredal.flower.simulation import simulate
from fedcredal.inputs.names import name_of

if TYPE_CHECKING:
    from fedcredal.flower.coordinator import Coordinator

Sites: TypeAlias = Mapping[str, Sequence[Any]]
"""Each site's (outputs, labels), or (outputs, labels, person)."""


def run_flower(
    study: Study,
    sites: Sites,
    seed: int | np.random.SeedSequence,
    *,
    scorer: Scorer | None = None,
) -> Predictor:
    """Run the ClientApp and ServerApp in Flower's simulation, with seeded noise.

    The k-th site draws from `SeededNoise(np.random.default_rng(seed).spawn(len(sites))[k])`.
    """
    samples = _samples(study, sites, scorer)
    generators = np.random.default_rng(seed).spawn(len(samples))
    with exit_on_sigterm(), tempfile.TemporaryDirectory() as folder:
        # Flower sends the app along with every message, so the rows stay out of it.
        for (site, sample), generator in zip(samples.items(), generators, strict=True):
            _file(folder, site).write_bytes(pickle.dumps((sample, SeededNoise(generator))))
        predictor = simulate(study, list(samples), partial(_seeded_step, folder))
    return predictor.using(scorer) if scorer else predictor


def run_deployment(
    study: Study, sites: Sites, *, say: Callable[[str], None] | None = None
) -> Predictor:
    """Rehearse a deployment on loopback, with real noise. `say` is told of each step."""
    lines: list[str] = []

    def note(line: str) -> None:
        lines.append(line)
        if say and not line.startswith(WARNING):
            say(line)

    with deployed(study, sites, note) as coordinator:
        names = list(map(site_name, sites))
        predictor = coordinator.run(study, timeout=600, say=note, sites=names).predictor
    warn_again(lines)
    return predictor


@contextmanager
def deployed(study: Study, sites: Sites, say: Callable[[str], None]) -> Iterator["Coordinator"]:
    """A loopback deployment, in which each site has the budget for this study."""
    from fedcredal.flower.rehearsal import MOST_SITES, rehearsal

    if not study.private:
        raise InputError("deployed sites never answer `private = false`: use another runtime")
    if len(sites) > MOST_SITES:
        raise InputError(
            f"a rehearsal starts a process for each site, and takes at most {MOST_SITES}. "
            "Flower's simulation takes more"
        )
    samples = _samples(study, sites, None)
    with exit_on_sigterm(), tempfile.TemporaryDirectory() as folder:
        tables = {
            site: _write_table(study, given[0], given[1], sample, _file(folder, site))
            for (site, sample), given in zip(samples.items(), sites.values(), strict=True)
        }
        with rehearsal(study, tables, say) as coordinator:
            yield coordinator


def _write_table(
    study: Study, outputs: Any, labels: Any, sample: Sample, stem: Path
) -> dict[str, Any]:
    """Write a site's table, and return the keys of a site file that reads it."""
    import polars as pl

    matrix, names = output_matrix(study, outputs), output_columns(study) or ()
    # Numbered headers, since a class may be called "label".
    headers = {name_of(name): f"output {k}" for k, name in enumerate(names)}
    columns: dict[str, Any] = dict(zip(headers.values(), matrix.T, strict=True))
    if labels is not None:
        truth = checked_labels(study, labels, len(matrix))
        columns["label"] = np.array(list(headers))[truth.astype(int)] if study.classes else truth
    if sample.people is not None:
        columns["person"] = sample.people
    pl.DataFrame(columns).write_parquet(table := stem.with_suffix(".parquet"))
    return {"table": str(table), "columns": {"outputs": headers}}


def _samples(study: Study, sites: Sites, scorer: Scorer | None) -> dict[str, Sample]:
    """Each site's sample. All that can be refused is refused here, before a process starts."""
    samples = {}
    for site, (outputs, labels, *person) in sites.items():
        if (name := site_name(site)) in samples:
            raise InputError(f"site {name!r} is given twice")
        people = person[0] if person else None
        samples[name] = prepare(study, outputs, labels, person=people, scorer=scorer)
        admitted(study, samples[name].size, name)
    if not samples:
        raise InputError("at least one site is needed")
    if absent := [site for site in study.sites or () if site not in samples]:
        raise InputError(f"the study expects site {absent[0]!r}, which has no rows")
    return samples


def _seeded_step(folder: str, study: Study, site: str) -> Release:
    sample, noise = pickle.loads(_file(folder, site).read_bytes())
    return site_step(study, sample, site, noise)


def _file(folder: str, site: str) -> Path:
    return Path(folder, digest(site))
