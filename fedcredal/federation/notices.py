"""What a predictor tells its user about its promise."""

import warnings
from collections.abc import Sequence

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.errors import FedcredalWarning
from fedcredal.federation.study import PROTOTYPE, Study


def summary(
    study: Study,
    sites: Sequence[str],
    binding_site: str | None,
    missing: Sequence[str],
    simulated: bool,
) -> str:
    """What is promised, and to whom, in a few lines."""
    count = len(sites)
    where = f"at each of {count} sites" if count > 1 else f"at site {sites[0]}"
    if study.guarantee == "pooled":
        where = f"for the pooled rows of {count} site(s) only: single sites are NOT covered"
    each = ", for each class" if study.per_class else ""
    lines = [f"Covers at least {100 - 100 * study.alpha:g}% {where}{each}."]
    if study.score == PROTOTYPE:
        lines.append(f"The region is one ball a site, and site {binding_site} has the largest.")
    elif binding_site is not None:
        lines.append(f"Site {binding_site} makes the region as wide as it is.")
    if missing:
        lines.append(f"Left out, and not covered: {', '.join(missing)}.")
    if simulated or not study.private:
        lines.append("NOT private: " + ("simulated." if study.private else "exact releases."))
    return "\n".join(lines)


def warn_if_not_released(study: Study, alpha: float, contours: Sequence[Contour]) -> None:
    """Warn if the region at `alpha` is that of a lower level."""
    steps = [contour for contour in contours if isinstance(contour, StepContour)]
    if not steps:
        return
    lower = [step.levels[step.levels <= alpha] for step in steps]
    laddered = study.levels or (study.private and study.guarantee != "pooled")
    if not all(map(len, lower)):
        text = "is below the lowest level that the releases inform, so the region is everything"
    elif laddered and (level := min(levels[-1] for levels in lower)) != alpha:
        text = f"gets the wider region of the next lower released level, {level:g}"
    else:
        return
    warnings.warn(f"alpha = {alpha!r} {text}", FedcredalWarning, stacklevel=4)
