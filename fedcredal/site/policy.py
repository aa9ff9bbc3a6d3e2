"""Which requests a site answers without its operator, and the codes with which it refuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fedcredal.data.names import name_of
from fedcredal.data.values import digest
from fedcredal.errors import InputError
from fedcredal.study.keys import variable_keys
from fedcredal.study.roster import Roster
from fedcredal.study.study import Study

# `refine` writes these keys, so a site that agreed to a survey has agreed to any value of them.
_LEARNED_KEYS = {"shape", "threshold_range"}


class Code(StrEnum):
    """Why a site gave no answer. For a valid table, no code depends on what its rows hold."""

    OTHER_APP = "other-app"
    BAD_REQUEST = "bad-request"
    NOT_PRIVATE = "not-private"
    NOT_OFFERED = "not-offered"
    OTHER_MODEL = "other-model"
    TOO_FEW_ROWS = "too-few-rows"
    OVER_BUDGET = "over-budget"
    NO_ROWS = "no-rows"
    NO_LABELS = "no-labels"
    NO_WEIGHTS = "no-weights"
    CANNOT_SEAL = "cannot-seal"
    NO_KEEPER = "no-keeper"
    KEEPER_NOT_READY = "keeper-not-ready"
    BAD_SHARES = "bad-shares"
    FAILED = "failed"


MEANINGS = {
    Code.OTHER_APP: "it runs the fedcredal app and no other",
    Code.BAD_REQUEST: (
        "it cannot read the request. It may need a newer fedcredal, or a `CalibrationMod` before "
        "a mod that adds to requests"
    ),
    Code.NOT_PRIVATE: "it answers private studies only",
    Code.NOT_OFFERED: "it has not agreed to this study. Its own log says why",
    Code.OTHER_MODEL: "its rows are from another model than the study names",
    Code.TOO_FEW_ROWS: "it has too few rows",
    Code.OVER_BUDGET: (
        "its ledger does not allow this, most often for lack of budget. New weights are a new "
        "study: use those that it has paid for, or have its operator raise the budget or name a "
        "`cohort` of new rows"
    ),
    Code.NO_ROWS: "it is only a keeper",
    Code.NO_LABELS: "it has no labels. An alert can be rechecked without (--no-labels)",
    Code.NO_WEIGHTS: "it needs the weights again",
    Code.CANNOT_SEAL: "it needs `cryptography` 47 or later to seal, or else `own_noise`",
    Code.NO_KEEPER: "it holds none of the study's keepers",
    Code.KEEPER_NOT_READY: "its keeper's file or its `cryptography` cannot be used. See its log",
    Code.BAD_SHARES: "a site's share does not open or fit. The keeper's log says whose",
    Code.FAILED: "something went wrong there. Its own log says what",
}


class Refusal(Exception):
    """A site's refusal. The code is sent to the server, and the reason stays at the site."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason


@dataclass(frozen=True)
class Policy:
    """The `studies` that a site has agreed to answer.

    With `variants`, it also answers studies that read its rows in the same way and cost no more.
    `model` is the model behind its rows, if the site names it.
    """

    studies: Sequence[Study]
    variants: bool = True
    model: str | None = None

    def __post_init__(self) -> None:
        if not self.studies or not all(isinstance(study, Study) for study in self.studies):
            raise InputError("`studies` must list each Study that the site has agreed to")
        if not all(study.private for study in self.studies):
            raise InputError(
                "a study says `private = false`, which a site never answers unattended"
            )

    def check(
        self, study: Study, site: str, *, epsilon: float | None = None, any_model: bool = False
    ) -> Study:
        """Refuse a study that is not on offer, or return the first agreed one that it matches.

        `epsilon` is what the request costs, if that is not the study's own. With `any_model`, the
        request brings its own weights.
        """
        if not study.private:
            raise Refusal(Code.NOT_PRIVATE, "the study says `private = false`")
        if study.sites is not None and site not in study.sites:
            raise Refusal(Code.NOT_OFFERED, "this site is not among the study's sites")
        if self.model and name_of(self.model) != name_of(study.model or ""):
            raise Refusal(Code.OTHER_MODEL, f"the study is for {study.model!r}, not {self.model!r}")
        ignored = {"model"} if any_model else set()
        asked = self._fixed_keys(study, ignored)
        agreed = [offer for offer in self.studies if self._fixed_keys(offer, ignored) == asked]
        if not agreed:
            first = self._fixed_keys(self.studies[0], ignored)
            others = sorted(key for key in asked | first if asked.get(key) != first.get(key))
            code = Code.OTHER_MODEL if others == ["model"] else Code.NOT_OFFERED
            raise Refusal(code, f"it differs from the first of `studies` in: {', '.join(others)}")
        cost = _cost(study, site) if epsilon is None else (epsilon, 0.0)
        limits = (_cost(offer, site) for offer in agreed)
        if not any(
            cost[0] <= most_epsilon and cost[1] <= most_delta for most_epsilon, most_delta in limits
        ):
            raise Refusal(
                Code.NOT_OFFERED,
                f"at epsilon = {cost[0]:g} and delta = {cost[1]:g} it costs more than the study "
                "that this site agreed to",
            )
        return agreed[0]

    def trusts_keepers(self, study: Study, site: str) -> bool:
        """Whether an agreed study has the site seal for these keepers. A server can vary pools."""
        return any(
            offer.roster.keepers == study.roster.keepers and offer.roster.pool_of(site)
            for offer in self.studies
        )

    def _fixed_keys(self, study: Study, ignored: set[str]) -> dict[str, Any]:
        if self.variants:
            return _reading_keys(study, ignored)
        learned = _LEARNED_KEYS if study.prediction_range else set()
        keys = study.model_dump(mode="json", exclude={*Roster.KEYS, *learned, *ignored})
        return keys | _columns(study)


def reading(study: Study) -> str:
    """A digest that is equal for studies that read and check a table in the same way."""
    return digest(_reading_keys(study, set()))


def _reading_keys(study: Study, ignored: set[str]) -> dict[str, Any]:
    keys = study.model_dump(mode="json", exclude=variable_keys(type(study)) | ignored)
    # A rule that abstains is made from counts by outcome, which a site must agree to by name.
    alike = study.scoring.probabilities and not study.task.abstains
    score = "any built-in class score" if alike else study.score
    return keys | {"score": score} | _columns(study)


def _columns(study: Study) -> dict[str, Any]:
    """The keys whose order says which column is which."""
    classes = [name_of(label) for label in study.classes or ()]
    return {"classes": classes, "targets": list((study.targets or {}).items())}


def _cost(study: Study, site: str) -> tuple[float, float]:
    delta = study.delta if study.guarantee == "superset" else 0.0
    return study.roster.epsilon_at(site) or 0.0, delta
