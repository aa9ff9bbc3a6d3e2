"""The methods that simulations compare, and what each promises."""

from dataclasses import dataclass
from typing import Literal

GUARANTEES = ("superset", "coverage", "pooled")
EVERY_SITE = "every site"
OWN_SITE = "each site, with a rule of its own"
POOLED_ONLY = "the pooled rows only: single sites are NOT covered"


@dataclass(frozen=True)
class Entry:
    title: str
    promise: str
    privacy: Literal["none", "pure", "approximate"]


METHODS = {
    "local": Entry("Each site alone", OWN_SITE, "none"),
    "fcp": Entry("Pooled calibration", POOLED_ONLY, "none"),
    "fedcp-qq": Entry("FedCP-QQ", "identically distributed sites only", "none"),
    "exact-hull": Entry("Hull, not private", EVERY_SITE, "none"),
    "pps": Entry("Private Prediction Sets", EVERY_SITE, "pure"),
    "superset": Entry("Private hull: superset", EVERY_SITE, "approximate"),
    "coverage": Entry("Private hull: coverage", EVERY_SITE, "pure"),
    "pooled": Entry("Private pooled (sites NOT covered)", POOLED_ONLY, "pure"),
}
BASELINES = tuple(method for method in METHODS if method not in GUARANTEES)
