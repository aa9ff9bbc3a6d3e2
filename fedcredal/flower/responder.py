"""A site's answer to one request: its own policy, then its ledger."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from fedcredal.errors import BudgetError, TooFewRowsError
from fedcredal.flower.protocol import Offer, Reply, Request
from fedcredal.monitoring.rechecking import Recheck, answer_recheck
from fedcredal.shaping.surveying import Survey, answer_survey
from fedcredal.site.ledger import Ledger
from fedcredal.site.policy import Code, Policy, Refusal
from fedcredal.site.releasing import answer_study
from fedcredal.site.rows import SiteRows
from fedcredal.study.release import Release
from fedcredal.study.scoring import Scorer
from fedcredal.study.study import Study

log = logging.getLogger("fedcredal.site")


@dataclass(frozen=True)
class Responder:
    """`rows` gives the site's rows, checked against a study that the policy offers."""

    site: str
    rows: Callable[[Study], SiteRows]
    policy: Policy
    ledger: Ledger
    cohort: str | None = None
    scorer: Scorer | None = None

    def __call__(self, request: Request) -> Reply:
        study, size = request.study, None
        title = f"the {request.task} for study {study.name or study.fingerprint[:12]!r}"
        try:
            epsilon = request.recheck.epsilon if request.recheck else None
            self.policy.check(
                study, self.site, epsilon=epsilon, any_model=request.arrays is not None
            )
            # The reply to an answered request must not depend on the table in any way.
            if stored := self._stored(request):
                if request.question:
                    size = stored.rows if request.task == "release" else None
                    return Offer(site=self.site, rows=size, stored=True, made=stored.made)
                log.info("Sending %s again. Nothing is spent", title)
                return stored
            rows = self.rows(study)
            size = rows.size
            made = self._answer(request, rows)
        except Refusal as refusal:
            log.warning("Refused %s (%s): %.500r", title, refusal.code, refusal.reason)
            return (
                Offer(site=self.site, rows=size, code=refusal.code)
                if request.question
                else refusal.code
            )
        if request.question or made is None:
            return Offer(site=self.site, rows=size)
        log.info("Spent epsilon = %g on %s", made.epsilon or 0, title)
        return made

    def _stored(self, request: Request) -> Release | Survey | Recheck | None:
        if request.task == "release":
            return self.ledger.stored(request.study, self.site, self.cohort)
        subject = request.recheck.rule.fingerprint if request.recheck else request.study.fingerprint
        for entry in self.ledger.entries():
            if entry.study == subject and entry.is_of(request.task, self.site, self.cohort):
                return (Recheck if request.recheck else Survey).from_json(entry.release_json)
        return None

    def _answer(self, request: Request, rows: SiteRows) -> Release | Survey | Recheck | None:
        study, dry_run = request.study, request.question
        scorer = self.scorer if study.scoring.needs_scorer else None
        place = self.site, self.ledger
        try:
            if request.recheck:
                question = replace(
                    request.recheck, rule=replace(request.recheck.rule, scorer=scorer)
                )
                return answer_recheck(question, rows, *place, self.cohort, dry_run=dry_run).recheck
            if request.task == "survey":
                return answer_survey(study, rows, *place, self.cohort, dry_run=dry_run)[0]
            return answer_study(
                study, rows, *place, cohort=self.cohort, scorer=scorer, dry_run=dry_run
            ).release
        except TooFewRowsError as error:
            raise Refusal(Code.TOO_FEW_ROWS, str(error)) from None
        except BudgetError as error:
            raise Refusal(Code.OVER_BUDGET, str(error)) from None
