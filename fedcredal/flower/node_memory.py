"""What a node keeps between the messages of one `calibrate`, so that `rows` runs once.

A stock node starts a process for each message, and only `context.state` outlives it. Flower holds
that in the SuperNode's memory, and none of its calls to the SuperLink has a field for it.
"""

import pickle
from dataclasses import dataclass, replace
from typing import cast

from flwr.app import ConfigRecord, Context, Message

from fedcredal.flower.protocol import Request
from fedcredal.inputs.values import digest
from fedcredal.site.policy import reading
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study

_RECORD = "fedcredal-rows"
# Flower kills the task that saves the state after 5 s, and saves about 100 MB in 1.5 s.
MOST_NUMBERS = 500_000


@dataclass
class NodeMemory:
    """The site's name and its checked rows, for the requests that have one `key`.

    A site answers `from_table` if it has a table of its own, and does not run a model.
    """

    key: str | None
    site: str | None = None
    from_table: bool = False
    rows: SiteRows | None = None

    @classmethod
    def taken(
        cls, request: Request, message: Message, context: Context, cohort: str | None
    ) -> "NodeMemory":
        """Take it out of the node's state, so that nothing stays there if the request fails.

        The key holds all that decides the rows, so a server cannot pass them off as others.
        """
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
        key = digest([*parts, *read_as]) if visit else None
        kept = cast(ConfigRecord, context.state.pop(_RECORD, {}))
        # Only `put` writes these bytes.
        return (
            pickle.loads(cast(bytes, kept["all"])) if key and kept.get("key") == key else cls(key)
        )

    def put(self, context: Context, study: Study, *, with_rows: bool) -> None:
        """Keep the site's name, and its rows if they are few.

        A node with no rows asks for the weights again, so only public sizes decide. Where people
        are the unit, the number of rows is not public.
        """
        few = study.unit == "row" and self.rows and self.rows.outputs.size <= MOST_NUMBERS
        kept = self if with_rows and few else replace(self, rows=None)
        if self.key:
            context.state[_RECORD] = ConfigRecord({"key": self.key, "all": pickle.dumps(kept)})
