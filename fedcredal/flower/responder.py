"""A node's answer to one request: as a site, by its policy and its ledger, or as a keeper."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.data.files import PathLike
from fedcredal.errors import BudgetError, InputError, TableConflictError, TooFewRowsError
from fedcredal.flower.protocol import KeeperRequest, Lacking, Offer, Proof, Reply, Request
from fedcredal.privacy.sharing import hpke
from fedcredal.site.answering import answer, check_unchanged
from fedcredal.site.keeper import Keeper, PartialBatchError
from fedcredal.site.ledger import Ledger
from fedcredal.site.policy import Code, Policy, Refusal
from fedcredal.site.preview import log_preview, preview
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.study.wording import counted

log = logging.getLogger("fedcredal.site")

# A table that contradicts the ledger is not valid, and gets the code of any such table.
_CODES: dict[type, Code] = {
    TooFewRowsError: Code.TOO_FEW_ROWS,
    BudgetError: Code.OVER_BUDGET,
    TableConflictError: Code.FAILED,
}
_NO_LEDGER = (
    "There is NO LEDGER at %s, so an answer will start a new one. If this site has answered "
    "before, its ledger is LOST, and people will pay again unrecorded: stop the node, and put the "
    "file back. To refuse instead, give `register` a Ledger(path, must_exist=True)"
)


@dataclass(frozen=True)
class Responder:
    """A function that turns a request into a site's reply.

    `rows` gives the site's rows, checked against a study that the policy offers. If it
    `compares_table`, a stored answer is sent again only for the table that it was made from.
    Otherwise the reply to an answered request does not depend on the table in any way.
    """

    site: str
    rows: Callable[[Study], SiteRows]
    policy: Policy
    ledger: Ledger
    cohort: str | None = None
    scorer: Scorer | None = None
    own_noise: bool = False
    compares_table: bool = False
    simulated: bool = False
    from_table: bool = False

    def __call__(self, request: Request) -> Reply:
        asked, study, size = request.question, request.study, None
        title = f"the {asked.kind} for study {study.name or study.fingerprint[:12]!r}"
        if request.free and not (self.ledger.must_exist or self.ledger.path.exists()):
            log.warning(_NO_LEDGER, self.ledger.path)
        try:
            epsilon = asked.epsilon if isinstance(asked, RecheckQuestion) else None
            agreed = self.policy.check(
                study, self.site, epsilon=epsilon, any_model=request.weighted
            )
            own_noise = self.own_noise or not self.policy.trusts_keepers(study, self.site)
            scorer = self.scorer if study.scoring.needs_scorer else None
            query = asked.at(
                self.site,
                self.cohort,
                scorer=scorer,
                from_operator=False,
                own_noise=own_noise,
                simulated=self.simulated,
            )
            if entry := query.stored_in(self.ledger.entries()):
                stored = query.read(entry)
                if self.own_noise and stored.sealed:
                    raise BudgetError("the stored answer is sealed, and `own_noise` is set")
                if self.compares_table:
                    check_unchanged(query, self._rows_for(request), self.ledger)
                if request.free:
                    size = stored.rows if asked.kind == "release" else None
                    made, seals = stored.made, bool(stored.sealed)
                    return Offer(site=self.site, rows=size, stored=True, made=made, seals=seals)
                log.info("Sending %s again. Nothing is spent", title)
                return stored
            if query.keepers:
                _check_can_seal()
            rows = self._rows_for(request)
            size = rows.size
            if asked.reads_labels and rows.labels is None:
                raise Refusal(Code.NO_LABELS, "the site's rows have no labels")
            if request.free and (remark := agreed.task.remark(rows.labels)):
                log.warning("%s", remark)
            if asked.kind == "release":
                agreed.task_with(scorer).check_function(rows.outputs, rows.labels)
            if asked.kind != "recheck" and self._previews(agreed):
                log_preview(agreed, self.site, rows, preview(agreed, self.site, rows, scorer))
            result = answer(query, rows, self.ledger, dry_run=request.free)
        except (Refusal, TooFewRowsError, BudgetError) as error:
            refusal = (
                error if isinstance(error, Refusal) else Refusal(_CODES[type(error)], str(error))
            )
            if request.free and isinstance(error, TooFewRowsError):
                # The server may yet learn the other sites' sizes, and ask again.
                log.info("Asked about %s. Not with the sizes as stated: %.500r", title, error.cause)
            else:
                log.warning("Refused %s (%s): %.1000r", title, refusal.code, refusal.reason)
            offer = Offer(site=self.site, rows=size, code=refusal.code)
            return offer if request.free else refusal.code
        if request.free or result.document is None:
            log.info("Asked about %s. The site can answer it", title)
            return Offer(site=self.site, rows=size, seals=bool(query.keepers))
        for note in result.notes():
            log.warning(note)
        log.info("Spent epsilon = %g on %s", result.cost[0] or 0, title)
        return result.document

    def _previews(self, agreed: Study) -> bool:
        """Whether to preview the rows.

        A site with a table skips the preview at its start if it has answered the study. It must
        skip it here too, or it could fail one later.
        """
        release = ReleaseQuestion(study=agreed).at(self.site, self.cohort)
        return not (self.from_table and release.stored_in(self.ledger.entries()))

    def _rows_for(self, request: Request) -> SiteRows:
        rows = self.rows(request.study)
        return rows if request.question.reads_labels else replace(rows, labels=None)


def show_log() -> None:
    """Let the log show what the site spends, unless the app has chosen its level or handlers."""
    if not log.level:
        log.setLevel(logging.INFO)
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)


def as_keeper(given: Keeper | PathLike | None, request: KeeperRequest) -> Reply:
    """The reply of a node that holds this keeper, or none."""
    if given is None:
        return Code.NO_KEEPER
    try:
        keeper = given if isinstance(given, Keeper) else Keeper(given)
        keeper.check_ready()
        if not request.documents:
            opened = keeper.prove(request.challenges)
            return Proof(opened=opened.hex()) if opened else Code.NO_KEEPER
    except InputError as error:
        raise Refusal(Code.KEEPER_NOT_READY, str(error)) from None
    try:
        if request.free:
            keeper.check(request.documents, anyway=True)
            return Lacking(sites={})
        tally = keeper.tally(request.documents, anyway=True)
    except PartialBatchError as error:
        log.warning("Refused a tally: %.500r", str(error))
        return Lacking(sites=error.absent)
    except InputError as error:
        # Only a fault of the keeper's own file has another error as its cause.
        code = Code.KEEPER_NOT_READY if error.__cause__ else Code.BAD_SHARES
        raise Refusal(code, str(error)) from None
    answers, sums = counted(len(request.documents), "answer"), counted(len(tally.sums), "sum")
    log.info("Tallied %s, in %s", answers, sums)
    return tally


def _check_can_seal() -> None:
    try:
        hpke()
    except InputError as error:
        raise Refusal(Code.CANNOT_SEAL, str(error)) from None
