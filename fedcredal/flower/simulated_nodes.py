"""Nodes of Flower's simulation, which must not spend from a real ledger."""

import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from flwr.app import ConfigRecord, Context

from fedcredal.flower.responder import log
from fedcredal.site.ledger import Ledger

_RECORD = "fedcredal-simulated-ledger"


def is_simulated() -> bool:
    """Whether Flower's simulation runtime made this call.

    Only the call stack is read. A server chooses the message and the run's config, and a real node
    may have a `partition-id` too. If Flower moves that code, the real ledger is used.
    """
    callers = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return "flwr.simulation.ray_transport.ray_actor" in callers


@contextmanager
def ledger_for_run(real: Ledger, context: Context) -> Iterator[Ledger]:
    """A simulated node's ledger. It has the budget of the real one, and lasts for this run alone.

    It is kept in the node's state, which follows it from worker to worker.
    """
    kept = context.state.config_records.get(_RECORD)
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "ledger"))
        ledger.budget = real.budget
        if kept is None:
            log.warning("This is a simulation, so nothing is recorded in %s", real.path)
            ledger.start()
        else:
            ledger.path.write_bytes(cast(bytes, kept["file"]))
        yield ledger
        context.state[_RECORD] = ConfigRecord({"file": ledger.path.read_bytes()})
