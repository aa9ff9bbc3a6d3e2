"""The site's half of a calibration: the handler that `register` puts on a Flower ClientApp.

The handler remembers the site's rows between messages, and spends from no real ledger if its node
is simulated.
"""

import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from fedcredal.data.files import PathLike
from fedcredal.data.values import digest, numeral
from fedcredal.errors import InputError
from fedcredal.flower import protocol
from fedcredal.flower.protocol import KeeperRequest, Offer, Proof, Reply, Request
from fedcredal.flower.responder import Responder, as_keeper, log, show_log
from fedcredal.site.admission import site_name
from fedcredal.site.frames import checked_rows
from fedcredal.site.keeper import Keeper
from fedcredal.site.ledger import Ledger
from fedcredal.site.policy import Code, Policy, Refusal, reading
from fedcredal.site.rows import PersonColumn, SiteRows
from fedcredal.site.surveying import Survey
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer

_SIMULATED_RECORD = "fedcredal-simulated-ledger"
_RECORD = "fedcredal-rows"
# Flower kills the task that saves the state after 5 s, and saves about 100 MB in 1.5 s.
MOST_NUMBERS = 500_000
# Replies are delayed to a whole number of ticks, so that their timing says little.
TICK_SECONDS = 1.0
T = TypeVar("T")
Setting: TypeAlias = T | Callable[[Context], T]
Answering: TypeAlias = Callable[[Request | KeeperRequest, Message, Context], Reply]
Handler: TypeAlias = Callable[[Message, Context], Message]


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
    kept = context.state.config_records.get(_SIMULATED_RECORD)
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "ledger"))
        ledger.budget = real.budget
        if kept is None:
            log.warning("This is a simulation, so nothing is recorded in %s", real.path)
            ledger.start()
        else:
            ledger.path.write_bytes(cast(bytes, kept["file"]))
        yield ledger
        context.state[_SIMULATED_RECORD] = ConfigRecord({"file": ledger.path.read_bytes()})


@dataclass
class NodeMemory:
    """What a node keeps between the messages of one `calibrate`, so that `rows` runs once.

    It has the site's name and its checked rows, for the requests that have one `key`. A site
    answers `from_table` if it has a table of its own, and does not run a model.

    A stock node starts a process for each message, and only `context.state` outlives it. Flower
    holds that in the SuperNode's memory, and none of its calls to the SuperLink has a field for it.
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


class CalibrationMod:
    """A Flower mod that answers `calibrate` itself, and passes every other message on.

    An app needs it if it has a `client_fn`, or mods that expect only training messages, as
    Flower's clipping and noise mods do. Put it before them, and give it to `register` too.
    Mods that come before it still see every message.

    Examples
    --------
    >>> import fedcredal as fc
    >>> from flwr.clientapp.mod import fixedclipping_mod
    >>> from fedcredal.flower import register
    >>> def rows(message, context):
    ...     return context.node_config["site"], [0.0] * 1000, range(1000)
    >>> mod = CalibrationMod()
    >>> app = ClientApp(mods=[mod, fixedclipping_mod])
    >>> register(app, rows, studies=[fc.Study(score="absolute", epsilon=1)], mod=mod)
    """

    def __init__(self) -> None:
        self._handler: Handler | None = None

    def __call__(self, message: Message, context: Context, call_next: Handler) -> Message:
        if self._handler and message.metadata.message_type == protocol.QUERY:
            return self._handler(message, context)
        return call_next(message, context)


def answer_with(app: ClientApp, answer: Answering, mod: CalibrationMod | None = None) -> None:
    """Let the app reply to our requests with `answer`, through its `mod` if it has one."""
    handler = _handler(answer)
    if mod is not None:
        if not isinstance(mod, CalibrationMod) or mod._handler:
            raise InputError("`mod` must be a CalibrationMod() that is not yet registered")
        mod._handler = handler
    try:
        add = app.query(protocol.ACTION)
    except ValueError:
        if mod is None:
            raise InputError(
                f"an app with a `client_fn` takes no other handler. {protocol.MOD_ADVICE}"
            ) from None
    else:
        add(handler)  # Without a handler, Flower would not run the mods.


def _handler(answer: Answering) -> Handler:
    """A Flower handler that lets no exception out, as Flower would send its text to the server."""

    def fedcredal(message: Message, context: Context) -> Message:
        try:
            content = protocol.reply(
                answer(protocol.read_request(message.content), message, context)
            )
        except Refusal as refusal:
            log.warning("Refused a request (%s): %.500r", refusal.code, refusal.reason)
            content = protocol.reply(refusal.code)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in a Rust library, such as polars, is no Exception.
            log.exception("Could not answer. The server is told %r and no more", Code.FAILED.value)
            content = protocol.reply(Code.FAILED)
        return Message(content, reply_to=message)

    return fedcredal


class _WeightsNeededError(Exception):
    """The node has lost the rows that the weights gave, and this request comes without them."""


def register(
    app: ClientApp,
    rows: Callable[[Message, Context], tuple[Any, ...]] | None = None,
    *,
    studies: Setting[Sequence[Study]] = (),
    ledger: Setting[Ledger | None] = None,
    variants: Setting[bool] = True,
    cohort: Setting[str | None] = None,
    model: Setting[str | None] = None,
    scorer: Scorer | None = None,
    keeper: Setting[Keeper | PathLike | None] = None,
    own_noise: Setting[bool] = False,
    mod: CalibrationMod | None = None,
) -> None:
    """Let a ClientApp answer `calibrate`. Its other handlers are not touched.

    A reply is an answer or a fixed code, never an error's text.

    Parameters
    ----------
    app : flwr.clientapp.ClientApp
    rows : callable
        `rows(message, context)` returns `(site, outputs, labels)`: the site's name, and the model's
        outputs on rows that it was not trained on. A fourth item may be a dict with `person`,
        `group`, and `censored` or `event`.
        `person` is an array, the header of a column of the outputs, or "-"
        if no column names people. For a recheck with no labels, `labels` may be None.
        Weights given to `calibrate` are in `message.content["arrays"]`. Up to 1% of the rows may
        have outputs that are not valid, and get the worst score. With more, nothing is spent.
        It runs once for each `calibrate`: until the site has answered or refused, its checked rows
        are kept in `context.state`, which stays on the node. If the outputs hold over 500,000
        numbers, or people are the unit, nothing is kept, and it runs for each request.
        A site with a table of its own may return `(site, read)`, where `read(study)` checks it.
        A node that is only a keeper needs neither `rows` nor `studies`.
    studies : list of Study
        Those that the site has agreed to.
    ledger : Ledger, optional
        By default this user's own, which allows one release. A simulation leaves it alone. A
        missing file is started anew, unless the ledger has `must_exist=True`.
    variants : bool
        Also answer studies that read the rows in the same way and cost no more.
    cohort, model : str, optional
        As for `fedcredal.release`.
    scorer : callable, optional
        The function behind a custom score or an embedding.
    keeper : Keeper or path, optional
        Also tally for the studies that name this keeper's key.
    own_noise : bool
        For a pooled site that trusts none of the study's `keepers`: add its noise here.
    mod : CalibrationMod, optional
        The first of the app's `mods`, if it has a `client_fn` or mods that expect only training.

    Every setting but `scorer` and `mod` may also be a function of the node's `context`.

    Examples
    --------
    >>> from flwr.clientapp import ClientApp
    >>> def rows(message, context):
    ...     return context.node_config["site"], [0.0] * 1000, range(1000)
    >>> register(ClientApp(), rows, studies=[Study(score="absolute", epsilon=1)])
    """
    if rows is None and keeper is None:
        raise InputError("give `rows`, or a `keeper`, or both")
    if rows is not None and not callable(studies):
        Policy(studies)

    def answer(request: Request | KeeperRequest, message: Message, context: Context) -> Reply:
        show_log()
        if isinstance(request, KeeperRequest):
            return as_keeper(_at(context, keeper), request)
        reply, proof = as_site(request, message, context), None
        if request.challenges:
            with suppress(Refusal):  # The server will ask again, and then hears why.
                proof = as_keeper(_at(context, keeper), KeeperRequest(request.challenges))
        if isinstance(proof, Proof) and isinstance(reply, Offer):
            return reply.model_copy(update={"opened": proof.opened})
        return proof if isinstance(proof, Proof) and rows is None else reply

    def as_site(request: Request, message: Message, context: Context) -> Reply:
        if rows is None:
            return Code.NO_ROWS
        memory = NodeMemory.taken(request, message, context, _at(context, cohort))

        @cache
        def given() -> tuple[Any, ...]:
            if request.arrays_sent:
                raise _WeightsNeededError
            return rows(message, context)

        if memory.site is None:
            memory.site, memory.from_table = site_name(numeral(given()[0])), len(given()) == 2
        site, from_table = memory.site, memory.from_table
        if from_table and request.weighted:
            raise Refusal(Code.OTHER_MODEL, "this site answers from a table, and takes no weights")

        def checked(study: Study) -> SiteRows:
            if memory.rows is None:
                memory.rows = (
                    given()[1](study)
                    if from_table
                    else _model_rows(study, request, site, book.person_column(site), *given()[1:])
                )
            return memory.rows

        real, simulated = _at(context, ledger) or Ledger(), is_simulated()
        in_use = ledger_for_run(real, context) if simulated else nullcontext(real)
        with in_use as book:
            reply = Responder(
                site,
                checked,
                Policy(_at(context, studies), _at(context, variants), _at(context, model)),
                book,
                _at(context, cohort),
                scorer,
                _at(context, own_noise),
                compares_table=not (from_table or request.weighted),
                simulated=simulated,
                from_table=from_table,
            )(request)
            if request.question.kind == "survey" and isinstance(reply, Offer) and reply.stored:
                # The release comes next, and needs the rows. This reply must not depend on them.
                with suppress(Exception):
                    checked(request.study)
        goes_on = isinstance(reply, Survey) or (isinstance(reply, Offer) and not reply.code)
        memory.put(context, request.study, with_rows=goes_on)
        return reply

    answer_with(app, _held_back(answer), mod)


def _at(context: Context, setting: Any) -> Any:
    return setting(context) if callable(setting) else setting


def _model_rows(
    study: Study,
    request: Request,
    site: str,
    remembered: PersonColumn | None,
    outputs: Any,
    labels: Any,
    more: Mapping[str, Any] | None = None,
) -> SiteRows:
    """What an app's `rows` returned, checked against a study."""
    if study.is_alert and not request.question.reads_labels:  # They may be in any state.
        labels = None
    rows = checked_rows(
        study,
        outputs,
        labels,
        site=site,
        **(more or {}),
        remembered=remembered,
        bears_invalid=True,
        labelled=not study.is_alert,
    )
    if rows.invalid is not None:
        log.warning(
            "%d of %d rows have outputs that are not valid, and get the worst score",
            rows.invalid.sum(),
            len(rows),
        )
    return rows


def _held_back(answer: Answering) -> Answering:
    """Delay each reply to a whole tick, so that its timing says little about the rows.

    A free question draws no noise, and its time follows from the number of rows. That number is
    public unless people are the unit, so a shorter tick will do.
    """

    def held(request: Request | KeeperRequest, message: Message, context: Context) -> Reply:
        start = time.monotonic()
        try:
            return answer(request, message, context)
        except _WeightsNeededError:
            return Code.NO_WEIGHTS
        finally:
            if isinstance(request, KeeperRequest):
                public = not request.documents
            else:
                public = request.free and request.study.unit == "row"
            time.sleep((start - time.monotonic()) % (TICK_SECONDS / (10 if public else 1)))

    return held
