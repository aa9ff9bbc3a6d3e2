"""A study from start to finish, whatever carries its questions to the sites."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fedcredal.server.aggregation import hull_of
from fedcredal.server.predictor import Predictor
from fedcredal.server.refining import Refinement, from_surveys
from fedcredal.site.batches import apart
from fedcredal.site.question import Question
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.surveying import SurveyQuestion
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer


class Consortium(Protocol):
    """The sites of a study, and its keepers: in this process, or on Flower."""

    def ask(self, question: Question[Any]) -> list[Any]:
        """The sites' documents, and the keepers' tallies of those that are sealed."""


def run(
    study: Study,
    consortium: Consortium,
    *,
    survey: bool = False,
    without: Sequence[str] = (),
    scorer: Scorer | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Predictor:
    """Learn the intervals' shape if there is a `survey`, ask for releases, and take their hull.

    The sites that it goes `without` need not answer. One whose answer comes anyway is covered.
    """
    if survey:
        refinement = refined(study, consortium)
        say(refinement.summary())
        study = refinement.study
    answers = consortium.ask(ReleaseQuestion(study=study))
    present = {release.site for release in apart(answers)[0]}
    return hull_of(study, answers, [site for site in without if site not in present], scorer)


def refined(study: Study, consortium: Consortium) -> Refinement:
    """The first of two rounds: the study with the shape that its sites' surveys give."""
    return from_surveys(study, consortium.ask(SurveyQuestion(study=study)))
