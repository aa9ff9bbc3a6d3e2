"""The site's half, on a Flower ClientApp."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedcredal.errors import InputError
from fedcredal.files import PathLike
from fedcredal.flower import simulated_nodes
from fedcredal.flower.mounting import Answering, CalibrationMod, answer_with
from fedcredal.flower.node_memory import NodeMemory
from fedcredal.flower.protocol import KeeperRequest, Offer, Proof, Reply, Request
from fedcredal.flower.responder import Responder, as_keeper, log, show_log
from fedcredal.inputs.values import numeral
from fedcredal.keeping.keeper import Keeper
from fedcredal.shaping.surveying import Survey
from fedcredal.site.admission import site_name
from fedcredal.site.frames import checked_rows
from fedcredal.site.ledger import Ledger
from fedcredal.site.person_column import PersonColumn
from fedcredal.site.policy import Code, Policy, Refusal
from fedcredal.site.rows import SiteRows
from fedcredal.study.scoring import Scorer
from fedcredal.study.study import Study

T = TypeVar("T")
Setting: TypeAlias = T | Callable[[Context], T]

TICK_SECONDS = 1.0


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

        real, simulated = _at(context, ledger) or Ledger(), simulated_nodes.is_simulated()
        in_use = simulated_nodes.ledger_for_run(real, context) if simulated else nullcontext(real)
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
        tolerant=True,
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

    A question draws no noise, and its time follows from the number of rows. That is public, unless
    people are the unit.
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
