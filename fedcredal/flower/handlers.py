"""The site's half, on a Flower ClientApp."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedcredal.errors import InputError
from fedcredal.files import PathLike
from fedcredal.flower.mounting import Answering, CalibrationMod, answer_with
from fedcredal.flower.node_memory import NodeMemory
from fedcredal.flower.protocol import KeeperRequest, Offer, Reply, Request
from fedcredal.flower.responder import Responder, as_keeper, show_log
from fedcredal.flower.simulated_nodes import respond
from fedcredal.inputs.values import numeral
from fedcredal.keeping.keeper import Keeper
from fedcredal.site.admission import site_name
from fedcredal.site.ledger import Ledger
from fedcredal.site.policy import Code, Policy, Refusal
from fedcredal.site.rows import SiteRows, checked_rows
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
        `group` and `censored`. For a recheck with no labels, `labels` may be None.
        Weights given to `calibrate` are in `message.content["arrays"]`. With them, an
        output that is not valid gets the worst score, and `rows` should raise for no row's sake.
        It runs once for each `calibrate`: until the site has answered, its checked rows are kept
        in `context.state`, which stays on the node.
        A site with a table of its own may return `(site, read)`, where `read(study)` checks it.
        A node that is only a keeper needs neither `rows` nor `studies`.
    studies : list of Study
        Those that the site has agreed to.
    ledger : Ledger, optional
        By default this user's own, which allows one release. A simulation leaves it alone.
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
        def of_node(setting: Any) -> Any:
            return setting(context) if callable(setting) else setting

        show_log()
        if isinstance(request, KeeperRequest):
            return as_keeper(of_node(keeper), request)
        if rows is None:
            return Code.NO_ROWS
        own_weights, own_cohort = not request.weighted, of_node(cohort)
        memory = NodeMemory.of(request, message, context, own_cohort)

        @cache
        def given() -> tuple[Any, ...]:
            if request.arrays_sent:
                raise _WeightsNeededError
            returned = rows(message, context)
            if len(returned) == 2 and not own_weights:
                raise Refusal(
                    Code.OTHER_MODEL, "this site answers from a table, and takes no weights"
                )
            return returned

        def checked(study: Study) -> SiteRows:
            if len(given()) == 2:
                return given()[1](study)
            _, outputs, labels, *more = given()
            if study.is_alert and not request.labelled:  # They may be in any state.
                labels = None
            return checked_rows(
                study,
                outputs,
                labels,
                **dict(*more),
                tolerant=True,
                labelled=not study.is_alert,
            )

        if (site := memory.site) is None:
            memory.start(site := site_name(numeral(given()[0])))
        responder = Responder(
            site,
            lambda study: memory.rows(partial(checked, study)),
            Policy(of_node(studies), of_node(variants), of_node(model)),
            of_node(ledger) or Ledger(),
            own_cohort,
            scorer,
            of_node(own_noise),
        )
        reply = respond(responder, request, context)
        if request.task == "survey" and isinstance(reply, Offer) and reply.stored:
            # The release comes next, and needs the rows. This reply must not depend on them.
            with suppress(Exception):
                responder.rows(request.study)
        elif request.task != "survey" and not request.question:
            memory.start(site)
        return reply

    answer_with(app, _held_back(answer), mod)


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
                public = request.question and request.study.unit == "row"
            time.sleep((start - time.monotonic()) % (TICK_SECONDS / (10 if public else 1)))

    return held
