"""A deployed site's step: its own policy, then its ledger."""

import runpy
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from flwr.app import Context

from fedcredal.errors import BudgetError, InputError, TooFewRowsError
from fedcredal.federation.budget import Budget
from fedcredal.federation.conflicts import CLASS_SCORES
from fedcredal.federation.ledger import Ledger
from fedcredal.federation.ledger_file import opened
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample, prepare
from fedcredal.federation.scoring import Scorer
from fedcredal.federation.site import admitted
from fedcredal.federation.study import CUSTOM, Study
from fedcredal.federation.tabular import Rows, read_rows
from fedcredal.federation.values import digest
from fedcredal.flower.client_app import Step, client_app, log
from fedcredal.flower.protocol import Code, Refusal
from fedcredal.flower.site_file import SiteFile
from fedcredal.inputs.names import name_of

# The server may choose these keys, since none can make a checked table fail. If it could choose
# `classes`, say, a failure would tell it that some row has a label that it left out.
_FREE_KEYS = {"name", "sites", "alpha", "levels", "risk", "epsilon", "delta", "guarantee"}
_FREE_KEYS |= {"per_class", "penalty", "free_ranks", "contour", "cap"}
_TICK_SECONDS = 1.0


class Site:
    """Answers the studies in its site file, and variants that read the table in the same way."""

    def __init__(self, file: SiteFile) -> None:
        self.file = file
        self.ledger = Ledger(file.ledger, (file.budget.epsilon, file.budget.delta))
        self.studies = [Study.load(path) for path in file.studies]
        self._rows: dict[str, Rows] = {}

    def check(self) -> list[str]:
        """Read the table, once for the life of the process, and say how things stand."""
        name = self.file.name
        with opened(self.ledger.path, write=True):
            pass  # A ledger that cannot be written is found now, not when a study comes.
        used = Budget.total(entry.cost for entry in self.ledger.entries(name))
        lines = [f"Site {name} has spent {used}, of {self.ledger.budget}."]
        for path, study in zip(self.file.studies, self.studies, strict=True):
            if not study.private:
                raise InputError(f"{path} says `private = false`, which a site never answers")
            sample = self._sample(study)
            if self.ledger.stored(study, name):
                state = self._change(study) or "answered, and the stored release is sent again"
            else:
                state = self._prospect(study, sample)
            unit = "people" if study.unit == "person" else "rows"
            lines.append(f"{path.name}: {sample.size:,} {unit}; {state}.")
        return lines

    def __call__(self, study: Study, site: str) -> Release:
        """The answer, held back to a whole second so that its time says little of the rows."""
        start = time.monotonic()
        try:
            return self._answer(study, site)
        finally:
            time.sleep((start - time.monotonic()) % _TICK_SECONDS)

    def _answer(self, study: Study, site: str) -> Release:
        if site != self.file.name:
            raise Refusal(Code.OTHER_SITE, f"the request is for site {site!r}")
        if not study.private:
            raise Refusal(Code.NOT_PRIVATE, "the study says `private = false`")
        self._check_offered(study)
        title = f"study {study.name or study.fingerprint[:12]!r}"
        # The reply to an answered study must not depend on the table in any way.
        if release := self.ledger.stored(study, site):
            log.info("Sending the stored release for %s. Nothing is spent", title)
            if _reading(study) in self._rows:
                threading.Timer(2 * _TICK_SECONDS, self._warn_of_change, [study]).start()
            return release
        try:
            release = self.ledger.answer(study, self._sample(study), site).release
        except TooFewRowsError as error:
            raise Refusal(Code.TOO_FEW_ROWS, str(error)) from None
        except BudgetError as error:
            raise Refusal(Code.OVER_BUDGET, str(error)) from None
        log.info("Spent epsilon = %g, delta = %g on %s", release.epsilon, release.delta, title)
        return release

    def _check_offered(self, study: Study) -> None:
        if study.sites is not None and self.file.name not in study.sites:
            raise Refusal(Code.NOT_OFFERED, "this site is not among the study's sites")
        if not self.file.variants and study not in self.studies:
            raise Refusal(
                Code.NOT_OFFERED, "the study is not in `studies`, and `variants` is false"
            )
        if _reading(study) not in map(_reading, self.studies):
            asked, own = _fixed_keys(study), _fixed_keys(self.studies[0])
            others = ", ".join(key for key in asked if asked[key] != own[key])
            raise Refusal(Code.NOT_OFFERED, f"it differs from {self.file.studies[0]} in: {others}")

    def _sample(self, study: Study) -> Sample:
        own_function = study.score.startswith(CUSTOM) or study.embedding is not None
        scorer = self._scorer if own_function else None
        if (reading := _reading(study)) not in self._rows:
            layout = _built_in(study) if own_function else study
            self._rows[reading] = read_rows(
                layout, self.file.table, self.file.columns, self.file.name
            )
        rows = self._rows[reading]
        return prepare(study, rows.outputs, rows.labels, person=rows.person, scorer=scorer)

    @cached_property
    def _scorer(self) -> Scorer:
        path = self.file.scorer
        if not (
            path and path.is_file() and callable(found := runpy.run_path(str(path)).get("scorer"))
        ):
            raise InputError(
                "the study uses a function of your own: the site file's `scorer` must name a "
                "Python file that defines `scorer`"
            )
        return found

    def _prospect(self, study: Study, sample: Sample) -> str:
        try:
            self.ledger.check(study, sample, self.file.name)
        except (TooFewRowsError, BudgetError) as error:
            return f"it will be REFUSED: {error}"
        method = admitted(study, sample.size, self.file.name)
        return f"an answer costs epsilon = {method.epsilon:g}, delta = {method.delta:g}"

    def _change(self, study: Study) -> str | None:
        if self.ledger.calibrated_on(study, self._sample(study), self.file.name):
            return None
        return "the table has changed since the study was answered. The stored release is sent"

    def _warn_of_change(self, study: Study) -> None:
        if change := self._change(study):
            log.warning("Study %r: %s", study.name or study.fingerprint[:12], change)


def _fixed_keys(study: Study) -> dict[str, Any]:
    keys = study.model_dump(mode="json", exclude=_FREE_KEYS)
    score = "any built-in class score" if study.score in CLASS_SCORES else study.score
    return keys | {"score": score, "classes": [name_of(label) for label in study.classes or ()]}


def _reading(study: Study) -> str:
    """Equal for studies that read and check a table in the same way."""
    return digest(_fixed_keys(study))


def _built_in(study: Study) -> Study:
    """A study with no function of the user's own, whose table has the same columns."""
    if study.embedding is not None:
        return study.replace(embedding=None, dimension=None)
    score = "lac" if study.classes else "absolute"
    return Study(score=score, classes=study.classes, unit=study.unit, private=False)


def _from_node_config(context: Context) -> Step:
    return Site(SiteFile.load(Path(str(context.node_config["site-file"]))))


app = client_app(_from_node_config)
"""For a stock SuperNode, started with --node-config 'site-file="/path/to/site.toml"'."""
