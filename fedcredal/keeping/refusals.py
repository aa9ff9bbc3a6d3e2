"""What keepers and the server say when a pool cannot go on: the step that works, and its cost."""

from collections import Counter
from collections.abc import Sequence

from fedcredal.errors import InputError
from fedcredal.inputs.names import listed
from fedcredal.study.site_document import SiteDocument

FROM_THE_LEDGER = "(a site can export what it sent, at no cost, with `fedcredal ledger --export`)"


class DocumentError(InputError):
    """One `document` is at fault, so that a command can name its file."""

    def __init__(self, message: str, document: object = None) -> None:
        super().__init__(message)
        self.document = document


def starting_again(kind: str) -> str:
    if kind == "recheck":
        return "the pool's rechecks of that cohort are lost: leave them and their tallies out"
    return (
        "the pool must start again: give the study another `name`, and have every site answer "
        "it, for which each pays its epsilon again"
    )


def restoring(kind: str) -> str:
    return (
        f"Give the files that were tallied, in place of any newer ones {FROM_THE_LEDGER}, and keep "
        "their sites in the study. A site that was tallied cannot be left out or replaced by "
        f"itself. To do without those files, {starting_again(kind)}"
    )


def if_a_keeper_is_lost(kind: str) -> str:
    step = "Later rechecks need --own-noise" if kind == "recheck" else "Name a new keeper in it"
    return f"If a keeper's file was lost before it tallied, {starting_again(kind)}. {step}"


def check_once_each(documents: Sequence[SiteDocument]) -> None:
    """A site answers once, except that it may recheck each cohort with labels and without."""
    times = Counter(
        (document.site, getattr(document, "period", None), getattr(document, "labelled", None))
        for document in documents
    )
    if twice := [site for (site, *_), count in times.items() if count > 1]:
        raise InputError(
            f"more than one {documents[0].kind} comes from {listed(twice)}, and no site may count "
            "twice. Give only one. If a keeper has tallied one of them, it must be that one"
        )
