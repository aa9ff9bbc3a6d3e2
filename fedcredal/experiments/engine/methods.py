"""The methods that simulations compare, and what each promises."""

from dataclasses import dataclass
from typing import Literal

GUARANTEES = ("superset", "coverage", "pooled")
EVERY_SITE = "every site"
OWN_SITE = "each site, with a rule of its own"
POOLED_ONLY = "the pooled rows only: single sites are NOT covered"
# How the `note` of a method with no results begins.
TOO_FEW, UNSUITED = "refused", "does not apply"


class CannotRun(Exception):
    """A method cannot run in a setting. That is a result, and the message is its `note`."""


@dataclass(frozen=True)
class Contender:
    title: str
    promise: str
    privacy: Literal["none", "pure", "approximate"]


METHODS = {
    "local": Contender("Each site alone", OWN_SITE, "none"),
    "centralized": Contender("All rows in one place", POOLED_ONLY, "none"),
    "fcp": Contender("Pooled calibration", POOLED_ONLY, "none"),
    "fedcp-qq": Contender("FedCP-QQ", "identically distributed sites only", "none"),
    "exact-hull": Contender("Hull, not private", EVERY_SITE, "none"),
    "pps": Contender("Private Prediction Sets", EVERY_SITE, "pure"),
    "p-coqs": Contender("P-COQS", "nothing: it aims at each site's quantile", "approximate"),
    "superset": Contender("Private hull: superset", EVERY_SITE, "approximate"),
    "coverage": Contender("Private hull: coverage", EVERY_SITE, "pure"),
    "pooled": Contender("Private pooled (sites NOT covered)", POOLED_ONLY, "pure"),
}
BASELINES = tuple(method for method in METHODS if method not in GUARANTEES)
