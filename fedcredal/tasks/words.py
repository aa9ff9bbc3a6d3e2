"""The words in which a kind of prediction is spoken of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    """What a task gives to summaries, tables and pages, so that they need not ask which it is."""

    promise: str = "At least {share} of cases lie within the rule's region."
    """A plain sentence. It may hold the promised `share`, `alpha`, and `each` class's share."""
    measure: str = "coverage"
    """The name of the rate that is promised."""
    meaning: str = "the share of cases that the rule gets right"
    """What that rate is."""
    verb: str = "covers"
    """What a rule does to the share that is promised."""
    share_of: str = ""
    """What the percentage is of, unless that is simply the rows."""
    unit: str = ""
    """What the measure counts, unless that is the study's rows or people."""
    of_a_person: str = "one row of a new person"
    """What the promise is about, where people are the unit."""
    size: str = "mean size"
    """The name of the mean size of regions."""
    binding: str = "makes the region as wide as it is"
    """What the member that sets the threshold does to the rule."""
    chosen: str = "included"
    """What happens to a class whose risk reaches its cut-off."""
    always: str = "in every set"
    """What a class is if it has no threshold."""
    by_cutoff: str = ""
    """How to apply the rule by hand, if it is a cut-off on risk."""
