"""What a study promises, in words."""

from fedcredal.study.study import Study


def percent(alpha: float) -> str:
    """The coverage for a miss rate."""
    return f"{100 - 100 * alpha:g}%"


def promised(study: Study) -> str:
    """Such as "90%", or "90% of class positive"."""
    return _rates(study) + (" (people weigh equally)" if study.unit == "person" else "")


def picked_of_a_person(study: Study) -> str:
    """What the promise is about, where people are the unit."""
    if study.strata.labelled:
        what = "label" if study.task.tabular else "pixel"
        return f"one true {what} of a new person, among all of theirs"
    if study.strata.classes:
        return "a new person who has the class, and one of their rows that has it"
    return "one row of a new person"


def measure(study: Study) -> str:
    """The name of the rate that is promised."""
    return "sensitivity" if study.is_alert else "recall" if study.strata.labelled else "coverage"


def verb(study: Study) -> str:
    """What a rule does to the share that is promised."""
    return "finds" if study.is_alert or study.strata.labelled else "covers"


def size_name(study: Study) -> str:
    """What the mean size of regions is called."""
    if not study.strata.labelled:
        return "mean size"
    return "mean tags" if study.task.tabular else "share of pixels"


def _rates(study: Study) -> str:
    classes, groups = study.strata.classes, study.strata.groups
    if not classes:
        what = study.task.promised
        within = f" {'in' if what else 'of'} each listed group" if groups else ""
        return f"{percent(study.alpha)} {what}".strip() + within
    rates = f"{percent(study.alpha)} of each class"
    if isinstance(study.per_class, dict):
        rates = " and ".join(f"{percent(s.alpha)} of class {s.name}" for s in classes.listed)
    return f"{rates} in each listed group" if groups else rates
