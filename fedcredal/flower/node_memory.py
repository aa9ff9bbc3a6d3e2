"""What a node keeps between the messages of one `calibrate`, so that `rows` runs once.

A stock node starts a process for each message, and only `context.state` outlives it. Flower holds
that in the SuperNode's memory, and none of its calls to the SuperLink has a field for it.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flwr.app import ConfigRecord, Context, Message

from fedcredal.flower.protocol import Request
from fedcredal.inputs.values import digest
from fedcredal.site.policy import reading
from fedcredal.site.rows import SiteRows

_RECORD = "fedcredal-rows"


@dataclass(frozen=True)
class NodeMemory:
    """The site's name and its checked rows, for the requests that have one `key`."""

    context: Context
    key: str | None

    @classmethod
    def of(
        cls, request: Request, message: Message, context: Context, cohort: str | None
    ) -> "NodeMemory":
        """The key holds all that decides the rows, so a server cannot pass them off as others."""
        visit, study = message.metadata.group_id.partition(" ")[0], request.study
        # A node's state outlives the run, and `side` and `per_class` say what a lone column is.
        read_as = [reading(study), study.score, study.side, repr(study.per_class)]
        parts = [
            context.run_id,
            visit,
            request.weighted,
            request.question.reads_labels,
            repr(cohort),
        ]
        return cls(context, digest([*parts, *read_as]) if visit else None)

    @property
    def site(self) -> str | None:
        return self._kept().get("site")

    @property
    def from_table(self) -> bool:
        """Whether the site answers from a table of its own, and does not run a model."""
        return self._kept().get("from_table", False)

    def rows(self, read: Callable[[], SiteRows]) -> SiteRows:
        """The kept rows, or else those that `read` gives, which are then kept."""
        if kept := self._kept().get("rows"):
            return pickle.loads(kept)  # Only the line below writes it.
        rows = read()
        self._keep(self._kept() | {"rows": pickle.dumps(rows)})
        return rows

    def start(self, site: str, *, from_table: bool) -> None:
        """Keep what is known of the site, and none of its rows."""
        self._keep({"site": site, "from_table": from_table})

    def _kept(self) -> dict[str, Any]:
        kept = dict(self.context.state.config_records.get(_RECORD, {}))
        return kept if self.key and kept.get("key") == self.key else {}

    def _keep(self, fields: dict[str, Any]) -> None:
        if self.key:
            self.context.state[_RECORD] = ConfigRecord(fields | {"key": self.key})
