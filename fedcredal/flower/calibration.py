"""The server's half, in a Flower ServerApp."""

import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedcredal.assess.foresight import Foresight
from fedcredal.assess.recheck import Recheck
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.conformal.interval_scores import Shape
from fedcredal.data.files import PathLike
from fedcredal.data.values import numeral
from fedcredal.errors import FedcredalWarning, InputError, TooFewRowsError
from fedcredal.flower.protocol import Offer, Request, model_name
from fedcredal.flower.retrying import keeping_weights, minding_earlier_weights
from fedcredal.flower.rounds import Rounds, refusals
from fedcredal.flower.tallying import collect
from fedcredal.server.aggregation import cautions
from fedcredal.server.predictor import Predictor
from fedcredal.server.refining import from_surveys
from fedcredal.server.running import run
from fedcredal.site.admission import check_guesses, check_roster
from fedcredal.site.batches import apart
from fedcredal.site.policy import Code
from fedcredal.site.question import Question
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.surveying import SurveyQuestion, as_refined
from fedcredal.site.tally import Tally
from fedcredal.study.study import Study, check_study
from fedcredal.study.tasks.own_scores import Scorer

# As a child of Flower's logger, it is shown wherever a strategy's progress is.
log = logging.getLogger("flwr.fedcredal")
_LEAVE_OUT = "Or leave the smallest sites out (`without`, or --without)"
_SURVEYS_SPENT = "The surveys are paid for, and a rerun gets them free."


def calibrate(
    grid: Grid,
    study: Study,
    *,
    arrays: ArrayRecord | None = None,
    survey: bool = False,
    without: Sequence[str] = (),
    timeout: float = 600.0,
    scorer: Scorer | None = None,
    folder: PathLike | None = None,
    say: Callable[[str], None] | None = None,
) -> Predictor:
    """Put a study to the nodes that `register` it, and make the predictor.

    Each node is first asked for its site's name, its size and whether it can pay. Nobody spends
    unless the study can finish, and a site that has answered before pays nothing more. If any
    site will seal its answer, the study's `keepers` must be online too, and are asked to tally.

    Parameters
    ----------
    grid : flwr.serverapp.Grid
    study : Study
        If it lists no `sites`, every node that is online takes part.
    arrays : flwr.app.ArrayRecord, optional
        The model's weights, which reach each site's `rows`. Their digest becomes the study's
        `model`, so new weights are a new study, and are paid for.
    survey : bool
        First learn the intervals' shape. Both rounds together cost one epsilon.
    without : list of str
        Listed sites to leave out. They get no promise. One that was tallied must stay in.
    timeout : float
        Seconds to wait for the sites, in each round.
    scorer : callable, optional
        The function behind a custom score or an embedding.
    folder : str or Path, optional
        Where to keep what a retry needs. The weights go there before anyone spends, and
        `kept_weights(folder)` gives them back until a run finishes: skip training then, and the
        retry is free. Sealed answers go there too, so a site that was tallied can be offline in a
        later run, if `without` names it, and it keeps its promise.
    say : callable, optional
        Is given a line for each step. By default the lines go to Flower's log.

    Returns
    -------
    Predictor
        In Flower's simulation, where no ledger records anything, it is marked as `simulated`.

    Examples
    --------
    >>> from flwr.serverapp import ServerApp
    >>> app = ServerApp()
    >>> @app.main()
    ... def main(grid, context):
    ...     calibrate(grid, Study(score="absolute", epsilon=1)).save("predictor.json")
    """
    # The app may be in Flower's simulation. A predictor that is made there says so.
    rounds = _rounds(grid, timeout, say, folder, simulated=True)
    return calibrate_in(rounds, study, arrays=arrays, survey=survey, without=without, scorer=scorer)


def calibrate_in(
    rounds: Rounds,
    study: Study,
    *,
    arrays: ArrayRecord | None = None,
    survey: bool = False,
    without: Sequence[str] = (),
    scorer: Scorer | None = None,
    sites: Sequence[str] = (),
) -> Predictor:
    """`calibrate`, in rounds that the caller has set up. Any `sites` replace the study's."""
    check_study(study)
    without = _names(without)
    if arrays is not None:
        study = study.replace(model=_named(arrays))
    check_guesses(study)
    first = Request((SurveyQuestion if survey else ReleaseQuestion)(study=study), arrays=arrays)
    with minding_earlier_weights(arrays, rounds.folder):
        agreed, offers = _agreed(rounds, first, sites or expected_sites(study, without))
    nodes = _Nodes(rounds, agreed, offers, arrays)
    with keeping_weights(arrays, rounds.folder):
        predictor = run(study, nodes, survey=survey, without=without, scorer=scorer, say=rounds.say)
    for caution in cautions(predictor):
        warnings.warn(caution, FedcredalWarning, stacklevel=3)
    return predictor


def recheck(
    grid: Grid,
    predictor: Predictor,
    epsilon: float,
    *,
    labels: bool = True,
    arrays: ArrayRecord | None = None,
    without: Sequence[str] = (),
    timeout: float = 600.0,
    folder: PathLike | None = None,
    say: Callable[[str], None] | None = None,
) -> list[Recheck | Tally]:
    """Ask each of a predictor's sites to recheck it on its current cohort, for `fedcredal.monitor`.

    Parameters
    ----------
    grid : flwr.serverapp.Grid
    predictor : Predictor
        Nodes in Flower's simulation can recheck only one that is simulated too.
    epsilon : float
        What each site pays. It may be no more than that of the study that the site agreed to.
    labels : bool
        If False, count only the rows that an alert flags. The sites then need no labels.
    arrays, without, timeout, folder, say
        As for `calibrate`. The weights must be those that were calibrated.

    Returns
    -------
    list of Recheck
        And each keeper's Tally, if any are sealed.

    Examples
    --------
    >>> import fedcredal as fc
    >>> def main(grid, context):
    ...     predictor = fc.load("predictor.json")
    ...     print(fc.monitor(predictor, recheck(grid, predictor, epsilon=0.5)).summary())
    """
    rounds = _rounds(grid, timeout, say, folder, simulated=predictor.simulated)
    return recheck_in(rounds, predictor, epsilon, labels=labels, arrays=arrays, without=without)


def recheck_in(
    rounds: Rounds,
    predictor: Predictor,
    epsilon: float,
    *,
    labels: bool = True,
    arrays: ArrayRecord | None = None,
    without: Sequence[str] = (),
) -> list[Recheck | Tally]:
    """`recheck`, in rounds that the caller has set up."""
    if arrays is not None and predictor.study.model != _named(arrays):
        raise InputError("these weights are not those that the predictor was calibrated for")
    question = RecheckQuestion.of(predictor, epsilon, labels)
    request = Request(question, arrays=arrays)
    sites = expected_sites(
        predictor.study.replace(sites=predictor.sites, pools=None, site_epsilon=None), without
    )
    offers = rounds.question(request, sites)
    _check_offers(rounds, offers, overlook=Code.TOO_FEW_ROWS)
    _check_foresight(predictor, question, offers)
    _check_offers(rounds, offers)
    return collect(rounds, request, offers)


def _check_foresight(
    predictor: Predictor, question: RecheckQuestion, offers: Mapping[str, Offer]
) -> None:
    """Refuse if the rechecks could tell nothing about a member, unless it has already answered."""
    for member in predictor.members.values():
        asked = [offers[site] for site in member.sites if site in offers]
        if not asked or any(offer.stored for offer in asked):
            continue
        rows = {offer.site: offer.rows or 0 for offer in asked}
        sealed = {offer.site: offer.seals for offer in asked}
        try:
            Foresight.of(predictor, rows, question.epsilon, sealed).check(
                labelled=question.labelled
            )
        except TooFewRowsError as error:
            raise TooFewRowsError(f"{error}, or leave it out (`without`, or --without)") from None


def expected_sites(study: Study, without: Sequence[str]) -> list[str] | None:
    """The sites to ask, or None to ask whoever is online."""
    without = _names(without)
    if unknown := sorted(set(without) - set(study.sites or ())):
        raise InputError(f"cannot go without {unknown[0]!r}: it is not among the study's sites")
    if study.sites is None:
        return None
    if not (sites := [site for site in study.sites if site not in without]):
        raise InputError("cannot go without every site")
    return sites


def _rounds(
    grid: Grid,
    timeout: float,
    say: Callable[[str], None] | None,
    folder: PathLike | None,
    *,
    simulated: bool,
) -> Rounds:
    path = None if folder is None else Path(folder).expanduser()
    return Rounds(grid, timeout, say or log.info, simulated=simulated, folder=path)


def _names(without: Sequence[str]) -> list[str]:
    if isinstance(without, str):
        raise InputError("give `without` as a list of sites")
    return [numeral(site) for site in without]


def _named(arrays: object) -> str:
    if not isinstance(arrays, ArrayRecord):
        raise InputError(f"`arrays` must be an ArrayRecord, not a {type(arrays).__name__}")
    return model_name(arrays)


@dataclass
class _Nodes:
    """The consortium on Flower: the sites that have made `offers` to answer `study`.

    That study has their real sizes, and none of the sites that are left out.
    """

    rounds: Rounds
    study: Study
    offers: dict[str, Offer]
    arrays: ArrayRecord | None
    surveys: list[Any] | None = None

    def ask(self, question: Question[Any]) -> list[Any]:
        if question.kind == "survey":
            self.surveys = self._survey(question)
            return self.surveys
        if self.surveys is not None:
            self.rounds = replace(self.rounds, spent=_SURVEYS_SPENT)
            self.study = self._after(self.surveys, question.study)
            self.offers = self._offers_for(self.study)
            _check_offers(self.rounds, self.offers)
        # The solver takes a second to import. Once the requests are out, the server is idle.
        threading.Timer(0.4, import_module, ["fedcredal.credal.programs"]).start()
        return self._collect(question, self.offers)

    def _survey(self, question: Question[Any]) -> list[Any]:
        """The first round. It starts only if the sites could also pay for the second."""
        surveyed = {site: offer for site, offer in self.offers.items() if offer.stored}
        if 0 < len(surveyed) < len(self.offers):
            # If earlier sites have released for their shape, a site that joins them takes it too.
            surveys = self._collect(question, surveyed)
            shaped = self._after(surveys, from_surveys(question.study, surveys).study)
            if any(offer.stored for offer in self._offers_for(shaped).values()):
                return surveys
        if len(surveyed) < len(self.offers):
            # The shape will make it a study that nobody has answered, as this one does.
            unanswered = as_refined(self.study).replace(shape=Shape((0.0,), (0.0,), (1.0,), (1.0,)))
            _check_offers(self.rounds, self._offers_for(unanswered))
        return self._collect(question, self.offers)

    def _after(self, surveys: list[Any], shaped: Study) -> Study:
        """The agreed study with this one's shape, and the sizes that the surveys have left."""
        spared = {survey.site: survey.rows for survey in apart(surveys)[0]}
        sizes = {s: n and max(n - spared.get(s, 0), 1) for s, n in self.study.roster.sites.items()}
        keys = {key: getattr(shaped, key) for key in ("shape", "threshold_range", "surveyed")}
        return self.study.replace(sites=sizes or None, **keys)

    def _offers_for(self, study: Study) -> dict[str, Offer]:
        request = Request(ReleaseQuestion(study=study), arrays=self.arrays)
        return self.rounds.question(request, list(self.offers))

    def _collect(self, question: Question[Any], offers: Mapping[str, Offer]) -> list[Any]:
        """A site that is left out may have been tallied, so the whole `question` is the check."""
        request = Request(type(question)(study=self.study), arrays=self.arrays)
        return collect(self.rounds, request, offers, question.check)


def _agreed(
    rounds: Rounds, request: Request, sites: Sequence[str] | None
) -> tuple[Study, dict[str, Offer]]:
    """The study with the sites' real sizes, once every site has said that it would answer that."""
    study, offers = request.study, rounds.question(request, sites)
    sizes = {site: offer.rows or study.roster.sites.get(site) for site, offer in offers.items()}
    pools = {name: [s for s in pool if s in offers] for name, pool in (study.pools or {}).items()}
    real = study.replace(
        sites=sizes,
        pools={name: pool for name, pool in pools.items() if pool},
        site_epsilon={site: e for site, e in study.roster.site_epsilon.items() if site in offers},
    )
    if all(offer.stored for offer in offers.values()):
        return study, offers
    try:
        check_roster(as_refined(real) if request.question.kind == "survey" else real)
    except TooFewRowsError as error:
        _check_offers(rounds, offers, overlook=Code.TOO_FEW_ROWS)
        advice = str(error).removeprefix(error.cause).strip(" .")
        raise TooFewRowsError(error.cause, f"{advice}. {_LEAVE_OUT}", site=error.site) from None
    if any(offer.code == Code.TOO_FEW_ROWS for offer in offers.values()) and real != study:
        # A site may have refused for the sake of sizes that were wrong, or not stated.
        offers = rounds.question(
            replace(request, question=type(request.question)(study=real)), list(offers)
        )
    _check_offers(rounds, offers)
    return real, offers


def _check_offers(
    rounds: Rounds, offers: Mapping[str, Offer], overlook: Code | None = None
) -> None:
    """Fail if any site would refuse, for a cause other than the one to `overlook`."""
    if problems := refusals({s: offer for s, offer in offers.items() if offer.code != overlook}):
        raise rounds.failure(problems, rounds.spent)
