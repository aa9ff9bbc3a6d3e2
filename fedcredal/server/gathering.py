"""Where the answers to every question are checked, and the keepers' tallies are opened."""

from collections.abc import Iterable

from fedcredal.errors import InputError
from fedcredal.keeping.batches import Batch, apart, batches_of
from fedcredal.keeping.refusals import DocumentError, check_once_each
from fedcredal.keeping.tally import Tally
from fedcredal.site.question import D, Question


def gather(question: Question[D], documents: Iterable[D | Tally]) -> list[Batch[D]]:
    """Check the answers, and give the counts of each that has any: alone, or as it was tallied."""
    answers, tallies = apart(documents)
    for answer in answers:
        try:
            question.check(answer)
        except InputError as error:
            raise DocumentError(str(error), answer) from None
    check_once_each(answers)
    other = "is for another study, or is of rechecks"
    if question.kind == "recheck":
        other = "is of releases or surveys, or of another predictor's rechecks"
    for tally in tallies:
        if tally.subject not in question.subjects:
            raise DocumentError(f"a tally {other}. Give the tallies of these files instead", tally)
    return batches_of(question.study, answers, tallies)
