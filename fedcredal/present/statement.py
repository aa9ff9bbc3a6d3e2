"""What a release gives away, in words for a privacy officer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedcredal.data.names import NO_COLUMN, listed
from fedcredal.present.rendering import rendered
from fedcredal.site.answering import Answer
from fedcredal.site.question import Question, today
from fedcredal.site.rows import PersonColumn
from fedcredal.study.study import Study
from fedcredal.study.wording import at_sites, promised


def privacy_statement(
    question: Question[Any], answer: Answer[Any], column: PersonColumn | None
) -> dict[str, str]:
    """Headings and their text. A stored answer is described as it was made."""
    study, site, content = question.study, question.site, question.content
    size, cost = answer.size, answer.cost
    sealed = bool(answer.document.sealed if answer.document else question.keepers)
    people, counted = study.unit == "person", f"the number of {study.units} used ({size:,})"
    if not size:
        return {"Leaves the site": f"the name {site!r} alone: it has no rows to spare"}
    if cost[0] is None:
        return {
            "Privacy": "NONE. The study says private = false",
            "Leaves the site": f"the name {site!r}, {counted}, and exact figures from its rows",
        }
    exposed = [counted, "facts about the site's population", "the model and its training data"]
    exposed.append("a person who is at several sites, beyond the sum of those sites' budgets")
    if not people:
        exposed.append("a person with several rows, beyond that many times the budget")
    if sealed:
        content = (
            f"{content.replace('noisy ', '')}, with NO noise, as a sealed share for each keeper"
        )
    replaced = "all the rows of one person" if people else "one row"
    return {
        "Privacy": "epsilon = {}, delta = {} (differential privacy)".format(*cost),
        "Neighbours": f"tables that differ by replacing {replaced}",
        "Leaves the site": f"the name {site!r}, {counted}, the date, any cohort's name, the "
        f"study's settings, and {content}",
        **_about_keepers(study, site, sealed=sealed),
        "Not protected": "; ".join(exposed),
        "People": _about_people(column),
        "Refusals": "a refusal for lack of budget shows that someone in the table has paid before",
    }


def _about_people(column: PersonColumn | None) -> str:
    if column and column.header != NO_COLUMN:
        return f"named by the column {column.header!r}. A person pays the sum over all cohorts"
    said = "The operator says that no column names people" if column else "No column names people"
    return (
        f"{said}, so the ledger cannot see who has several rows, or who returns in another cohort"
    )


def _about_keepers(study: Study, site: str, *, sealed: bool) -> dict[str, str]:
    if not study.keepers:
        return {}
    if not sealed:
        wider = " That widens its pool's region, by more than `plan` shows."
        text = "this site adds its own noise, and need not trust them."
        return {"Keepers": text + (wider if study.roster.pool_of(site) else "")}
    return {
        "Keepers": f"{listed(study.keepers)} add the noise, and this site adds none. The privacy "
        "above holds as long as one of them is honest, so they must not ALL collude",
        "If all collude": "with this file, they see this site's exact counts, but no row. With "
        f"very few {study.units}, a count can be one person's. So does anyone who gets every "
        "keeper's file, even later. To trust none of them, give --own-noise",
        "Keepers' keys": "confirm each with its keeper, and not through the study's author: "
        + "; ".join(f"{name} = {key}" for name, key in study.keepers.items()),
    }


def coverage_statement(study: Study, site: str) -> str:
    """What the site gets in return."""
    if pool := study.roster.pool_of(site):
        return (
            f"{promised(study)} for the rows of the pool {pool!r} taken together. Single sites are "
            "NOT covered"
        )
    return f"{promised(study)} {at_sites(study)}"


def statement_page(study: Study, site: str, lines: Mapping[str, str]) -> str:
    """A privacy statement as a page to sign."""
    keys = {key: value for key, value in study.keys_set().items() if key not in study.roster.KEYS}
    template = Path(__file__).with_name("statement.html")
    return rendered(template, study=study, site=site, lines=lines, keys=keys, today=today())
