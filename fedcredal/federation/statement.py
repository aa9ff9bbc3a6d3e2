"""What a release gives away, in words for a privacy officer."""

from fedcredal.federation.study import Study

_PROMISES = {
    "superset": "at every site, whatever noise is drawn",
    "coverage": "at every site, on average over the noise",
    "pooled": "for all sites' rows taken together. Single sites are NOT covered",
}


def privacy_statement(
    study: Study, site: str, size: int, epsilon: float | None, delta: float | None
) -> dict[str, str]:
    """Headings and their text, for a site of `size` rows or people."""
    people = study.unit == "person"
    counted = f"its number of {'people' if people else 'rows'} ({size:,})"
    content = "noisy counts of scores" if study.guarantee == "pooled" else "noisy score thresholds"
    if study.contour == "evalue":
        content = "a noisy sum of capped losses"
    elif study.score == "prototype":
        content = "a noisy mean of the features with noisy thresholds"
    privacy = f"epsilon = {epsilon}, delta = {delta} (differential privacy)"
    neighbours = "tables that differ by replacing " + (
        "all the rows of one person" if people else "one row"
    )
    exposed = [counted, "facts about the site's population", "the model and its training data"]
    exposed.append("a person who is at several sites, beyond the sum of those sites' budgets")
    if not people:
        exposed.append("a person with several rows, beyond that many times the budget")
    statement = {
        "Privacy": privacy,
        "Neighbours": neighbours,
        "Leaves the site": f"the name {site!r}, {counted}, the study's settings, and {content}",
        "Not protected": "; ".join(exposed),
    }
    promise = _PROMISES[study.guarantee]
    if not study.private:
        promise = promise if study.guarantee == "pooled" else "at every site"
        statement = {
            "Privacy": "NONE. The study says private = false",
            "Leaves the site": f"the name {site!r}, {counted}, and exact figures from its rows",
        }
    return statement | {"Coverage": f"{100 - 100 * study.alpha:g}% {promise}"}
