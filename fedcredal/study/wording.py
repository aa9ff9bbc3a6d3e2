"""What a study promises, in words, and the tables that the terminal and the pages both show."""

from collections.abc import Sequence
from math import isinf
from typing import NamedTuple

from fedcredal.study.schemes.scheme import PROMISES
from fedcredal.study.study import Study

MOST_NAMED = 12


class Row(NamedTuple):
    """A line of a table. The `mark` is a verdict on it, and the `note` says what it rests on."""

    name: str
    cells: Sequence[object]
    mark: str = ""
    note: str = ""


class Table(NamedTuple):
    """The `header` is for the rows' names, and then for their cells."""

    header: Sequence[str]
    rows: Sequence[Row]


def percent(alpha: float) -> str:
    """The coverage for a miss rate."""
    return f"{100 - 100 * alpha:g}%"


def promised(study: Study) -> str:
    """The promised rates, such as "90%" or "90% of class positive"."""
    return _rates(study) + (" (people weigh equally)" if study.unit == "person" else "")


def plain_promise(study: Study) -> str:
    """The promise in one sentence, for a reader who knows no statistics."""
    classes = study.strata.classes.listed if study.strata.classes else ()
    unit = study.task.words.unit or "cases"
    each = " and ".join(f"{percent(c.alpha)} of “{c.name}” {unit}" for c in classes)
    return study.task.words.promise.format(share=percent(study.alpha), alpha=study.alpha, each=each)


def at_sites(study: Study) -> str:
    """How the promise holds at the sites that are covered alone."""
    if study.task.abstains:  # It has no promise on average.
        return f"at every site, with {100 * (study.confidence or 0):g}% confidence"
    return PROMISES.get(study.guarantee, "") if study.private else "at every site"


def measure(study: Study) -> str:
    """The name of the rate that is promised."""
    return study.task.words.measure


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 site" or "2,000 sites"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown(value: float | None, form: str = ".1%") -> str:
    """A figure for a table's cell."""
    return "-" if value is None else "unbounded" if isinf(value) else format(value, form)


def named(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _rates(study: Study) -> str:
    classes, groups = study.strata.classes, study.strata.groups
    if not classes:
        what = study.task.words.share_of
        within = f" {'in' if what else 'of'} each listed group" if groups else ""
        return f"{percent(study.alpha)} {what}".strip() + within
    words = study.task.words
    rates = f"{percent(study.alpha)} of each {words.class_noun}"
    if isinstance(study.per_class, dict):
        rates = " and ".join(
            f"{percent(s.alpha)} {words.of_class.format(s.name)}" for s in classes.listed
        )
    return f"{rates} in each listed group" if groups else rates
