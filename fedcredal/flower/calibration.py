"""The server's half, in a Flower ServerApp."""

import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedcredal.conformal.shape import Shape
from fedcredal.errors import FedcredalWarning, InputError, TooFewRowsError
from fedcredal.files import PathLike
from fedcredal.flower.protocol import Request, model_name
from fedcredal.flower.retrying import keeping_weights, minding_earlier_weights
from fedcredal.flower.rounds import Found, Rounds, refused
from fedcredal.flower.tallying import collect
from fedcredal.inputs.values import numeral
from fedcredal.keeping.batches import apart
from fedcredal.keeping.tally import Tally
from fedcredal.monitoring.foresight import Foresight
from fedcredal.monitoring.recheck import Recheck
from fedcredal.monitoring.rechecking import RecheckQuestion
from fedcredal.planning.plan import plan
from fedcredal.server.aggregation import hull_of
from fedcredal.server.cautions import cautions
from fedcredal.server.predictor import Predictor
from fedcredal.shaping.refining import from_surveys
from fedcredal.shaping.surveying import SurveyQuestion, as_refined, check_surveyable
from fedcredal.site.admission import check_guesses, check_roster
from fedcredal.site.policy import Code
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.study.scoring import Scorer
from fedcredal.study.study import Study, check_study
from fedcredal.study.study_file import setting

# As a child of Flower's logger, it is shown wherever a strategy's progress is.
log = logging.getLogger("flwr.fedcredal")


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
    rounds = replace(_rounds(grid, timeout, say, folder), simulated=True)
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
    if survey:
        check_surveyable(study)
    first = Request((SurveyQuestion if survey else ReleaseQuestion)(study=study), arrays=arrays)
    with minding_earlier_weights(arrays, rounds.folder):
        asked, found = _agreed(rounds, first, sites or expected_sites(study, without))
    with keeping_weights(arrays, rounds.folder):
        if survey:
            asked, found = _shaped(
                rounds, Request(SurveyQuestion(study=asked), arrays=arrays), found, study
            )
            rounds = _after_surveys(rounds)
            study = study.replace(
                **{key: getattr(asked, key) for key in ("shape", "threshold_range", "surveyed")}
            )
        request = Request(ReleaseQuestion(study=asked), arrays=arrays)
        # The solver takes a second to import. Once the requests are out, the server is idle.
        threading.Timer(0.4, import_module, ["fedcredal.credal.programs"]).start()
        answers = collect(rounds, request, found, ReleaseQuestion(study=study).check)
        present = {release.site for release in apart(answers)[0]}
        predictor = hull_of(study, answers, [s for s in without if s not in present], scorer)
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
    rounds = replace(_rounds(grid, timeout, say, folder), simulated=predictor.simulated)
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
    found = rounds.question(request, sites)
    _check_offers(rounds, {s: f for s, f in found.items() if f.offer.code != Code.TOO_FEW_ROWS})
    _check_foresight(predictor, question, found)
    _check_offers(rounds, found)
    return collect(rounds, request, found)


def _check_foresight(
    predictor: Predictor, question: RecheckQuestion, found: Mapping[str, Found]
) -> None:
    """Refuse if the rechecks could tell nothing of a member. One that has answered has passed."""
    for member in predictor.members.values():
        offers = [found[site].offer for site in member.sites if site in found]
        if not offers or any(offer.stored for offer in offers):
            continue
        rows = {offer.site: offer.rows or 0 for offer in offers}
        sealed = {offer.site: offer.seals for offer in offers}
        try:
            Foresight.of(predictor, rows, question.epsilon, sealed).check(
                labelled=question.labelled
            )
        except TooFewRowsError as error:
            raise TooFewRowsError(f"{error}, or leave it out (`without`, or --without)") from None


def expected_sites(study: Study, without: Sequence[str]) -> list[str] | None:
    """The sites to ask; None for whoever is online."""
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
) -> Rounds:
    path = None if folder is None else Path(folder).expanduser()
    return Rounds(grid, timeout, say or log.info, folder=path)


def _names(without: Sequence[str]) -> list[str]:
    if isinstance(without, str):
        raise InputError("give `without` as a list of sites")
    return [numeral(site) for site in without]


def _named(arrays: object) -> str:
    if not isinstance(arrays, ArrayRecord):
        raise InputError(f"`arrays` must be an ArrayRecord, not a {type(arrays).__name__}")
    return model_name(arrays)


def _shaped(
    rounds: Rounds, request: Request, found: dict[str, Found], whole: Study
) -> tuple[Study, dict[str, Found]]:
    """The first round. It starts only if the sites could also pay for the second.

    `whole` is the study with the sites that are left out.
    """
    surveyed = {site: own for site, own in found.items() if own.offer.stored}
    if 0 < len(surveyed) < len(found):
        # If the earlier sites have released for their shape, a site that joins them takes it too.
        shaped, offers = _refined(rounds, request, surveyed, list(found), whole)
        if any(own.offer.stored for own in offers.values()):
            _check_offers(rounds, offers)
            return shaped, offers
    if len(surveyed) < len(found):
        # The shape will make it a study that nobody has answered, as this one does.
        unanswered = as_refined(request.study).replace(shape=Shape((0.0,), (0.0,), (1.0,), (1.0,)))
        second = replace(request, question=ReleaseQuestion(study=unanswered))
        _check_offers(rounds, rounds.question(second, list(found)))
    shaped, offers = _refined(rounds, request, found, list(found), whole)
    _check_offers(_after_surveys(rounds), offers)
    return shaped, offers


def _refined(
    rounds: Rounds,
    request: Request,
    surveyed: Mapping[str, Found],
    sites: Sequence[str],
    whole: Study,
) -> tuple[Study, dict[str, Found]]:
    """The study with the shape from some sites' surveys, and all the sites' offers for it."""
    study, answers = (
        request.study,
        collect(rounds, request, surveyed, SurveyQuestion(study=whole).check),
    )
    if kept := [own.site for own in apart(answers)[0] if own.site not in surveyed and study.sites]:
        # They are left out, but were tallied with the others, so their surveys still count.
        sizes = {**dict.fromkeys(kept), **whole.roster.sites, **study.roster.sites}
        study = whole.replace(sites=sizes)
    refinement = from_surveys(study, answers)
    rounds.say(refinement.summary())
    second = replace(request, question=ReleaseQuestion(study=refinement.study))
    return refinement.study, _after_surveys(rounds).question(second, sites)


def _after_surveys(rounds: Rounds) -> Rounds:
    return replace(rounds, spent="The surveys are paid for, and a rerun gets them free.")


def _agreed(
    rounds: Rounds, request: Request, sites: Sequence[str] | None
) -> tuple[Study, dict[str, Found]]:
    """The study with the sites' real sizes, once every site has said that it would answer that."""
    study, found = request.study, rounds.question(request, sites)
    sizes = {site: own.offer.rows or study.roster.sites.get(site) for site, own in found.items()}
    pools = {name: [s for s in own if s in found] for name, own in (study.pools or {}).items()}
    real = study.replace(
        sites=sizes,
        pools={name: own for name, own in pools.items() if own},
        site_epsilon={site: e for site, e in study.roster.site_epsilon.items() if site in found},
    )
    if all(own.offer.stored for own in found.values()):
        return study, found
    try:
        check_roster(as_refined(real) if request.question.kind == "survey" else real)
    except TooFewRowsError as error:
        _check_offers(rounds, {s: f for s, f in found.items() if f.offer.code != Code.TOO_FEW_ROWS})
        advice = plan(real)
        advised = advice.changes.get("pools")
        pools_text = f" In the study file: {setting('pools', advised)}." if advised else ""
        raise TooFewRowsError(
            error.cause,
            f"Nothing was spent. {advice.advice}{pools_text} Or leave the smallest sites "
            "out (`without`, or --without)",
            site=error.site,
        ) from None
    if any(own.offer.code == Code.TOO_FEW_ROWS for own in found.values()) and real != study:
        # A site may have refused for the sake of sizes that were wrong, or not stated.
        found = rounds.question(
            replace(request, question=type(request.question)(study=real)), list(found)
        )
    _check_offers(rounds, found)
    return real, found


def _check_offers(rounds: Rounds, found: Mapping[str, Found]) -> None:
    if problems := {site: refused(own.offer.code) for site, own in found.items() if own.offer.code}:
        raise rounds.failure(problems, rounds.spent)
