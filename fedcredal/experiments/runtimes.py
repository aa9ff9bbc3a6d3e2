"""One study run through Flower: in its simulation, or in a deployment on this machine.

Every simulation imports this module, so it imports Flower only once its version has been checked.
"""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import logit

from fedcredal.data.names import name_of
from fedcredal.data.values import digest
from fedcredal.errors import InputError
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.flower.deploy.requirements import check_deployment
from fedcredal.flower.deploy.simulation import simulate
from fedcredal.server.predictor import Predictor
from fedcredal.signals import exit_on_signals
from fedcredal.site.keeper import Keeper
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import SiteRows
from fedcredal.study.release import Release
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer

if TYPE_CHECKING:
    from fedcredal.flower.deploy.coordinator import Coordinator

MOST_DEPLOYED_SITES = 50
_SURE_LOGIT = 800


def run_flower(
    study: Study,
    sites: Mapping[str, SiteRows],
    seed: int | np.random.Generator,
    scorer: Scorer | None = None,
) -> Predictor:
    """Run both halves in Flower's simulation, with seeded noise.

    The k-th site draws from `SeededNoise(np.random.default_rng(seed).spawn(len(sites))[k])`.
    """
    if study.roster.keepers and any(map(study.roster.pool_of, sites)):
        raise InputError(
            "Flower's simulation has seeded noise, which no keeper draws. Simulate keepers with "
            "the runtime 'embedded', or rehearse them with 'deployment'"
        )
    generators = np.random.default_rng(seed).spawn(len(sites))
    with exit_on_signals(), tempfile.TemporaryDirectory() as folder:
        for (site, rows), generator in zip(sites.items(), generators, strict=True):
            noise = SeededNoise(generator)
            job = rows.sample(study, scorer, noise), noise
            _file(folder, site).write_bytes(pickle.dumps(job))
        sizes = [(site, rows.size) for site, rows in sites.items()]
        predictor = simulate(study, sizes, partial(_seeded_step, folder))
    return predictor.using(scorer) if scorer else predictor


def run_deployment(study: Study, sites: Mapping[str, SiteRows]) -> Predictor:
    """Rehearse a deployment on loopback, with real noise."""
    with exit_on_signals(), tempfile.TemporaryDirectory() as folder:
        study, keepers = _with_stand_ins(study, list(sites), Path(folder))
        with deployed(study, sites, keepers) as coordinator:
            return coordinator.run(study, timeout=600, say=lambda line: None, sites=list(sites))


@contextmanager
def deployed(
    study: Study, sites: Mapping[str, SiteRows], keepers: Mapping[str, Path] | None = None
) -> Iterator["Coordinator"]:
    """A loopback deployment, in which each site has the budget for this study."""
    if not study.private:
        raise InputError("deployed sites never answer `private = false`: use another runtime")
    if len(sites) > MOST_DEPLOYED_SITES:
        raise InputError(
            f"a rehearsal starts a process for each site, and takes at most {MOST_DEPLOYED_SITES}. "
            "Flower's simulation takes more"
        )
    check_deployment("a rehearsal")
    from fedcredal.flower.deploy.rehearsal import rehearsal

    with exit_on_signals(), tempfile.TemporaryDirectory() as folder:
        tables = {
            site: _write_table(study, rows, _file(folder, site)) for site, rows in sites.items()
        }
        for site, file in (keepers or {}).items():
            tables[site]["keeper"] = str(file)
        with rehearsal(study, tables) as coordinator:
            yield coordinator


def check_deployable(study: Study) -> None:
    """Refuse a study whose rows cannot be written to a deployed site's table."""
    if not study.task.tabular or study.scoring.needs_scorer:
        what = "a score of your own" if study.task.tabular else "masks"
        raise InputError(
            f"the runtime 'deployment' reads tables, which cannot hold {what}. Use the runtime "
            "'flower' or 'embedded'"
        )


def _with_stand_ins(
    study: Study, sites: Sequence[str], folder: Path
) -> tuple[Study, dict[str, Path]]:
    """The study with new keepers, and the file of each site that holds one.

    A rehearsal does not have the real keepers' files.
    """
    if not (names := list(study.keepers or ())):
        return study, {}
    if len(sites) < len(names):
        raise InputError(f"a rehearsal needs a site for each of the study's {len(names)} keepers")
    keepers = [Keeper.create(folder / f"{number}.keeper") for number in range(len(names))]
    keys = {name: keeper.public_key for name, keeper in zip(names, keepers, strict=True)}
    files = {site: keeper.path for site, keeper in zip(sites, keepers, strict=False)}
    return study.replace(keepers=keys), files


def _write_table(study: Study, rows: SiteRows, stem: Path) -> dict[str, Any]:
    """Write a site's table, and return the keys of a site file that reads it."""
    # Numbered headers, since a class may be called "label".
    headers = {name_of(name): f"output {k}" for k, name in enumerate(study.scoring.columns or ())}
    outputs, labels = rows.outputs, rows.labels
    if study.scoring.logits:  # The rows hold probabilities, and a site expects logits.
        inverse = np.log if study.scoring.probabilities else logit
        with np.errstate(divide="ignore"):
            outputs = inverse(outputs).clip(-_SURE_LOGIT, _SURE_LOGIT)
    columns: dict[str, Any] = dict(zip(headers.values(), outputs.T, strict=True))
    if labels is not None and study.horizon:
        columns |= {"label": labels[:, 0], "censored": labels[:, 0] < labels[:, 1]}
    elif labels is not None:
        labels = np.array(list(headers))[labels.astype(int)] if study.task.classes else labels
        names = study.task.label_headers("label")
        columns |= zip(names, labels.reshape(len(rows), -1).T, strict=True)
    if study.unit == "person":
        columns["person"] = np.arange(len(rows)) if rows.people is None else rows.people
    if rows.groups is not None:
        columns["group"] = np.array([*(study.groups or ()), ""])[rows.groups]
    pl.DataFrame(columns).write_parquet(table := stem.with_suffix(".parquet"))
    return {"table": str(table), "columns": {"outputs": headers}}


def _seeded_step(folder: str, study: Study, site: str) -> Release:
    sample, noise = pickle.loads(_file(folder, site).read_bytes())
    return ReleaseQuestion(study=study).at(site).draw(sample, noise)


def _file(folder: str, site: str) -> Path:
    return Path(folder, digest(site))
