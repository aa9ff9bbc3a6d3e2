"""A site that answers from a table, as its site file says."""

import runpy
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.clientapp import ClientApp

from fedcredal.errors import BudgetError, InputError, TableConflictError, TooFewRowsError
from fedcredal.flower.deploy.site_file import SiteFile
from fedcredal.flower.handlers import register
from fedcredal.site.answering import answer
from fedcredal.site.keeper import Keeper
from fedcredal.site.ledger import Ledger
from fedcredal.site.policy import Policy, Refusal, reading
from fedcredal.site.preview import preview, read_as
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import SiteRows
from fedcredal.site.study_table import TableRows, read_rows
from fedcredal.study.study import Study


class DeployedSite:
    """A site as its file describes it. It reads its table once, and uses only its own ledger."""

    def __init__(self, file: SiteFile) -> None:
        self.file = file
        budget = file.budget.epsilon, file.budget.delta
        self.ledger = Ledger(file.ledger, budget, identity=file.ledger_identity, must_exist=True)
        self.policy = Policy([Study.load(path) for path in file.studies], file.variants, file.model)
        self._tables: dict[str, TableRows] = {}

    def check(self) -> list[str]:
        """Check the ledger and the table, and say how things stand."""
        self.ledger.start()  # A ledger that cannot be written is found now, not when a study comes.
        lines = [f"Site {self.file.name} has a budget of {self.ledger.budget}."]
        lines += self.ledger.totals(self.file.name).lines()
        if self.file.keeper:
            lines.append(self._keeping(Keeper(self.file.keeper)))
        for path, study in zip(self.file.studies, self.policy.studies, strict=True):
            rows = self.rows(study)
            lines.append(f"{path.name}: {read_as(study, rows)}; {self._prospect(study, rows)}.")
            if shown := self._preview(study, rows):
                lines.append(f"Preview (not private): {shown}.")
        return lines + [note for table in self._tables.values() for note in table.notes]

    def rows(self, study: Study) -> SiteRows:
        if (key := reading(study)) not in self._tables:
            self._tables[key] = read_rows(
                study,
                self.file.table,
                self.file.columns,
                self.file.name,
                needs_labels=False,
                remembered=self.ledger.person_column(self.file.name),
            )
        return self._tables[key].rows

    @cached_property
    def scorer(self) -> Any:
        path = self.file.scorer
        if not (
            path and path.is_file() and callable(found := runpy.run_path(str(path)).get("scorer"))
        ):
            raise InputError(
                "the study uses a function of your own: the site file's `scorer` must name a "
                "Python file that defines `scorer`"
            )
        return found

    def _keeping(self, keeper: Keeper) -> str:
        keeper.check_ready()
        named = any(keeper.public_key in study.roster.keepers for study in self.policy.studies)
        note = "" if named else ", which NONE of its studies names"
        return f"It holds the keeper {keeper.public_key}{note}."

    def _preview(self, study: Study, rows: SiteRows) -> str | None:
        """A preview of the rule, unless the study is answered. A useless table raises an error."""
        query = ReleaseQuestion(study=study).at(self.file.name, self.file.cohort)
        if rows.labels is None or query.stored_in(self.ledger.entries()):
            return None
        scorer = self.scorer if study.scoring.needs_scorer else None
        return preview(study, self.file.name, rows, scorer)

    def _prospect(self, study: Study, rows: SiteRows) -> str:
        """What would happen if the server asked for this study's release."""
        if study.is_alert and rows.labels is None:
            return "they have NO labels, so only a recheck with none can be answered"
        scorer = self.scorer if study.scoring.needs_scorer else None
        file = self.file
        query = ReleaseQuestion(study=study).at(
            file.name, file.cohort, scorer=scorer, own_noise=file.own_noise
        )
        try:
            self.policy.check(study, self.file.name)
            result = answer(query, rows, self.ledger, dry_run=True)
        except TableConflictError:  # A site does not start with a table that is at fault.
            raise
        except Refusal as refusal:
            return f"it will be REFUSED: {refusal.reason}"
        except (TooFewRowsError, BudgetError) as error:
            if not query.stored_in(self.ledger.entries()):
                return f"it will be REFUSED: {error}"
            return (
                "the table has changed since the study was answered, and the stored release is "
                "sent. If the rows are new, set `cohort`. If the model is, set `model`"
            )
        if result.stored:
            return "answered, and the stored release is sent again"
        return "an answer costs epsilon = {:g}, delta = {:g}".format(*result.cost)


def client_app(site: DeployedSite | None = None) -> ClientApp:
    """The ClientApp of a site. With no `site`, each node's config names its `site-file`."""
    of_path = cache(lambda path: DeployedSite(SiteFile.load(Path(path))))
    current: list[DeployedSite] = []

    def site_at(context: Context) -> DeployedSite:
        current[:] = [site or of_path(str(context.node_config["site-file"]))]
        return current[0]

    app = ClientApp()
    register(
        app,
        lambda _, context: (site_at(context).file.name, site_at(context).rows),
        studies=lambda context: site_at(context).policy.studies,
        ledger=lambda context: site_at(context).ledger,
        variants=lambda context: site_at(context).file.variants,
        cohort=lambda context: site_at(context).file.cohort,
        model=lambda context: site_at(context).file.model,
        scorer=lambda *arguments: current[0].scorer(*arguments),
        keeper=lambda context: site_at(context).file.keeper,
        own_noise=lambda context: site_at(context).file.own_noise,
    )
    return app


app = client_app()
"""For a stock SuperNode, started with --node-config 'site-file="/path/to/site.toml"'."""
