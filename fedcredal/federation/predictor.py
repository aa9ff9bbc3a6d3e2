"""The shared rule: regions, contours and credal sets for new rows."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import Contour, StepContour, lift
from fedcredal.conformal.custom_scores import ScoreFunction
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.credal.hull import Hull
from fedcredal.credal.measures import Uncertainty, uncertainty
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.federation import scoring
from fedcredal.federation.admission import check_releases
from fedcredal.federation.combination import Bound, highest, members
from fedcredal.federation.files import PathLike, sealed, write_text
from fedcredal.federation.releases import Release
from fedcredal.federation.study import Study, checked_alpha
from fedcredal.federation.values import Name, Value, explained
from fedcredal.inputs import arrays
from fedcredal.types import Bools, Floats


class _Stored(Value):
    study: Study
    missing: tuple[Name, ...]
    bounds: tuple[Bound, ...]
    releases: tuple[Release, ...]


@dataclass(frozen=True, repr=False)
class Predictor:
    """Post-processing of the releases, so using or publishing it costs no privacy.

    `alpha` defaults to the study's. `site` gives that site's own, tighter rule, which is valid
    there only. `missing` names the expected sites that were left out.
    """

    study: Study
    releases: tuple[Release, ...]
    bounds: tuple[Bound, ...]
    missing: tuple[str, ...] = ()
    scorer: ScoreFunction | None = None

    def predict_set(
        self, outputs: Any, *, alpha: float | None = None, site: str | None = None
    ) -> Bools:
        """(rows, classes): whether each class is in each row's set. No set is empty."""
        score = scoring.score_of(self.study, self.scorer)
        if not isinstance(score, ClassScore):
            raise InputError("this study has no classes: use predict_interval or contour")
        threshold = self.threshold(alpha=alpha, site=site)
        matrix = scoring.output_matrix(self.study, outputs)
        sets = np.empty(matrix.shape, dtype=bool)
        for rows, block in scoring.checked_blocks(self.study, matrix):
            sets[rows] = score.region(block, threshold)
        return sets

    def predict_interval(
        self, outputs: Any, *, alpha: float | None = None, site: str | None = None
    ) -> Floats:
        """(rows, 2): the ends of each row's closed interval."""
        score = scoring.score_of(self.study, self.scorer)
        if not isinstance(score, IntervalScore):
            raise InputError("this study's regions are not intervals: use predict_set or contour")
        threshold = self.threshold(alpha=alpha, site=site)
        return score.region(scoring.checked_outputs(self.study, outputs), threshold)

    def threshold(self, *, alpha: float | None = None, site: str | None = None) -> float | Floats:
        """The largest score in the region; under `per_class`, one for each class."""
        level = self.study.alpha if alpha is None else checked_alpha(alpha)
        contours = self._contours(site)
        if level != self.study.alpha:
            self._warn_if_not_released(level, contours)
        thresholds = np.array([contour.threshold(level) for contour in contours])
        return thresholds if self.study.per_class else float(thresholds[0])

    def contour(self, outputs: Any, candidates: Any = None, *, site: str | None = None) -> Floats:
        """(rows, classes): each class's plausibility. The region is where it exceeds alpha.

        For regression, give the labels to ask about: (candidates,) or (rows, candidates).
        """
        return self._plausibility(outputs, candidates, self._contours(site))

    def credal_set(self, output: Any, candidates: Any = None) -> Hull:
        """The hull of the sites' credal sets at one row, over the classes or the candidates."""
        if hasattr(output, "index") and hasattr(output, "to_frame"):  # One row of a pandas frame.
            output = output.to_frame().T
        row = output if hasattr(output, "columns") else np.reshape(output, (1, -1))
        contours = np.concatenate(
            [self._plausibility(row, candidates, own) for own in self._members.values()]
        )
        if len(contours) != len(self._members):
            raise InputError("credal_set takes one row")
        if (contours.max(axis=1) < 1).any():
            raise InputError("the candidates must include the model's own prediction")
        return Hull.of_contours(contours)

    def uncertainty(self, outputs: Any, *, site: str | None = None) -> Uncertainty[Floats]:
        """Each row's total, epistemic and aleatoric uncertainty, and its imprecision."""
        if self.study.classes is None:
            raise InputError("uncertainty is measured over classes, and this study has none")
        return uncertainty(self.contour(outputs, site=site))

    def using(self, scorer: ScoreFunction) -> "Predictor":
        """This predictor with the function behind a custom score, which files cannot hold."""
        scoring.score_of(self.study, scorer)
        return replace(self, scorer=scorer)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(release.site for release in self.releases)

    @property
    def simulated(self) -> bool:
        return self.releases[0].simulated

    @property
    def binding_site(self) -> str | None:
        """The site that makes the region as wide as it is; under `per_class`, for most classes."""
        sites = [bound.site for bound in self.bounds if bound.level == self.study.alpha]
        return max(sites, key=sites.count)

    def summary(self) -> str:
        """What the predictor promises, and to whom, in a few lines."""
        study, count = self.study, len(self.releases)
        where = f"at each of {count} sites" if count > 1 else f"at site {self.sites[0]}"
        if study.guarantee == "pooled":
            where = f"for the pooled rows of {count} site(s) only: single sites are NOT covered"
        each = ", for each class" if study.per_class else ""
        lines = [f"Covers at least {100 - 100 * study.alpha:g}% {where}{each}."]
        if self.binding_site is not None:
            lines.append(f"Site {self.binding_site} makes the region as wide as it is.")
        if self.missing:
            lines.append(f"Left out, and not covered: {', '.join(self.missing)}.")
        if self.simulated or not study.private:
            lines.append("NOT private: " + ("simulated." if study.private else "exact releases."))
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Predictor ({self.study.score}): {' '.join(self.summary().splitlines())}>"

    def to_json(self) -> str:
        stored = _Stored(
            study=self.study, missing=self.missing, bounds=self.bounds, releases=self.releases
        )
        return sealed("predictor", stored.model_dump(mode="json"))

    def save(self, path: PathLike) -> None:
        write_text(path, self.to_json())

    @classmethod
    def from_content(cls, content: dict[str, Any], source: str) -> "Predictor":
        with explained(f"{source} is not a valid predictor"):
            stored = _Stored.model_validate(content)
        check_releases(stored.study, stored.releases, stored.missing)
        return cls(stored.study, stored.releases, stored.bounds, stored.missing)

    @cached_property
    def _members(self) -> dict[str | None, tuple[Contour, ...]]:
        return members(self.study, self.releases)

    @cached_property
    def _highest(self) -> tuple[Contour, ...]:
        return tuple(map(highest, zip(*self._members.values(), strict=True)))

    def _contours(self, site: str | None) -> tuple[Contour, ...]:
        if site is None:
            return self._highest
        if self.study.guarantee == "pooled":
            raise InputError("a `pooled` predictor has no rule for a single site")
        if site not in self._members:
            raise InputError(f"site {site!r} is not in the predictor: {', '.join(self.sites[:20])}")
        return self._members[site]

    def _plausibility(self, outputs: Any, candidates: Any, contours: tuple[Contour, ...]) -> Floats:
        score = scoring.score_of(self.study, self.scorer)
        if isinstance(score, ClassScore) == (candidates is not None):
            raise InputError("give `candidates`, the labels to ask about, for regression only")
        if isinstance(score, ClassScore):
            matrix = scoring.output_matrix(self.study, outputs)
            values = np.empty(matrix.shape)
            for rows, block in scoring.checked_blocks(self.study, matrix):
                scores = score.every(block)
                if self.study.per_class:
                    found = np.column_stack([g(s) for g, s in zip(contours, scores.T, strict=True)])
                else:
                    found = contours[0](scores)
                values[rows] = lift(found, scores)
            return values
        matrix = scoring.checked_outputs(self.study, outputs)
        labels = np.atleast_2d(arrays.finite(arrays.numbers(candidates, "labels"), "labels"))
        if labels.ndim != 2 or len(labels) not in (1, len(matrix)) or not labels.size:
            raise InputError("candidates must have shape (candidates,) or (rows, candidates)")
        labels = np.broadcast_to(labels, (len(matrix), labels.shape[1]))
        values = contours[0](np.column_stack([score.of(matrix, label) for label in labels.T]))
        if isinstance(score, IntervalScore):
            values[labels == score.centre(matrix)[:, None]] = 1.0
        return values

    def _warn_if_not_released(self, alpha: float, contours: tuple[Contour, ...]) -> None:
        steps = [contour for contour in contours if isinstance(contour, StepContour)]
        if not steps:
            return
        lower = [step.levels[step.levels <= alpha] for step in steps]
        laddered = self.study.levels or (self.study.private and self.study.guarantee != "pooled")
        if not all(map(len, lower)):
            text = "is below the lowest level that the releases inform, so the region is everything"
        elif laddered and (level := min(levels[-1] for levels in lower)) != alpha:
            text = f"gets the wider region of the next lower released level, {level:g}"
        else:
            return
        warnings.warn(f"alpha = {alpha!r} {text}", FedcredalWarning, stacklevel=4)
