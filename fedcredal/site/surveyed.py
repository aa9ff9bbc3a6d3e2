"""Finding the parts of a surveyed table again."""

from dataclasses import replace
from typing import Any

from fedcredal.errors import TableConflictError
from fedcredal.site.account import Account
from fedcredal.site.ledger_entry import LedgerEntry
from fedcredal.site.parts import MOST_LOST, Part, Selection, Split
from fedcredal.site.question import Question
from fedcredal.site.table_keys import TableKeys


def survey_of(question: Question[Any], account: Account) -> LedgerEntry | None:
    """The site's survey of this cohort, for the question's model."""
    surveys = question.earlier(account.entries, "survey")
    return next((entry for entry in reversed(surveys) if entry.model == question.study.model), None)


def part_of(
    survey: LedgerEntry,
    question: Question[Any],
    account: Account,
    table: TableKeys,
    held: int | None,
) -> Selection:
    """The units that were surveyed; or given how many are `held` back, those that calibrate."""
    name, size, drawn = survey.split, survey.stop - survey.start, None
    if not (split := account.split(name)):
        # Format 2 recorded the surveyed units alone. The others get their places now.
        rows = account.array(survey.number, "rows")
        split = drawn = Split.around(table, account.people(survey), rows, size)
        if any(e.split == name and e.kind == "release" for e in account.entries):
            name = Split.new_name()
    if split:
        first = len(split.places) - size
        part = Part(name, first, len(split.places)) if held is None else Part(name, held, first)
        selection = split.select(table, part)
        # Each lost unit takes the worst score. A server must not move the limit, through alpha.
        limit = min(MOST_LOST, question.study.alpha / 5) if question.to.attended else MOST_LOST
        if selection and selection.blanks <= limit * selection.size:
            ends = (survey.start, survey.stop) if held is None else (held, survey.start)
            back = selection.held if held else None
            return replace(selection, part=Part(name, *ends), held=back, drawn=drawn)
    raise TableConflictError(
        f"the table has changed since site {question.site!r} was surveyed, so the surveyed rows "
        "cannot be told from the rest. Nothing was spent. Use the table as it was, in any order: "
        "a row is found by its identifier, its label and its outputs, to the last digit. "
        "Or release for a study whose shape, if any, was refined without this site's survey: all "
        "the rows then calibrate, and pay for both (--budget)"
    )
