"""The shared rule: regions, contours and credal sets for new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import Contour
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.credal.hull import Hull
from fedcredal.credal.measures import Uncertainty, uncertainty
from fedcredal.errors import InputError
from fedcredal.federation import plausibility, scoring
from fedcredal.federation.admission import check_releases
from fedcredal.federation.combination import Bound, highest, members
from fedcredal.federation.files import PathLike, sealed, write_text
from fedcredal.federation.notices import summary, warn_if_not_released
from fedcredal.federation.releases import Release
from fedcredal.federation.scoring import Scorer
from fedcredal.federation.study import PROTOTYPE, Study, checked_alpha
from fedcredal.federation.values import Name, Value, explained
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
    scorer: Scorer | None = None

    def predict_set(
        self, outputs: Any, *, alpha: float | None = None, site: str | None = None
    ) -> Bools:
        """(rows, classes): whether each class is in each row's set. No set is empty."""
        score = scoring.score_of(self.study, self.scorer)
        if not isinstance(score, ClassScore):
            raise InputError("this study has no classes: use predict_interval, contour or p_values")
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
            raise InputError("the regions are not intervals: use predict_set, contour or p_values")
        threshold = self.threshold(alpha=alpha, site=site)
        return score.region(scoring.checked_outputs(self.study, outputs), threshold)

    def threshold(self, *, alpha: float | None = None, site: str | None = None) -> float | Floats:
        """The largest score in the region: one a class if `per_class`, a radius for a prototype."""
        level = self.study.alpha if alpha is None else checked_alpha(alpha)
        contours = self._contours(site)
        if level != self.study.alpha:
            warn_if_not_released(self.study, level, contours)
        thresholds = np.array([contour.threshold(level) for contour in contours])
        return thresholds if self.study.per_class else float(thresholds[0])

    def contour(self, outputs: Any, candidates: Any = None, *, site: str | None = None) -> Floats:
        """(rows, classes): each class's plausibility. The region is where it exceeds alpha.

        For regression, give the labels to ask about: (candidates,) or (rows, candidates).
        For a prototype, `outputs` are the candidates, and each gets one value.
        """
        if self.study.score == PROTOTYPE and candidates is None:
            return reduce(np.maximum, self._of_points(outputs, site, lifted=True))
        return self._of_labels(outputs, candidates, self._contours(site))

    def p_values(self, points: Any, *, site: str | None = None) -> Floats:
        """For a prototype, one value a row: at most alpha marks an outlier. No row is lifted."""
        return reduce(np.maximum, self._of_points(points, site, lifted=False))

    def credal_set(self, output: Any, candidates: Any = None) -> Hull:
        """The hull of the sites' credal sets at one row, over the classes or the candidates."""
        if self.study.score == PROTOTYPE and candidates is None:
            return Hull.of_contours(list(self._of_points(output, None, lifted=True)))
        if hasattr(output, "index") and hasattr(output, "to_frame"):  # One row of a pandas frame.
            output = output.to_frame().T
        row = output if hasattr(output, "columns") else np.reshape(output, (1, -1))
        contours = np.concatenate(
            [self._of_labels(row, candidates, own) for own in self._members.values()]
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

    def using(self, scorer: Scorer) -> "Predictor":
        """This predictor with its custom score or embedding, a function which files cannot hold."""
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
        return summary(self.study, self.sites, self.binding_site, self.missing, self.simulated)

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

    def _of_labels(self, outputs: Any, candidates: Any, contours: tuple[Contour, ...]) -> Floats:
        return plausibility.of_labels(self.study, self.scorer, outputs, candidates, contours)

    def _of_points(self, points: Any, site: str | None, *, lifted: bool) -> Iterator[Floats]:
        self._contours(site)  # Refuses a site that is not in the predictor.
        releases = [release for release in self.releases if site in (None, release.site)]
        return plausibility.of_points(self.study, self.scorer, points, releases, lifted=lifted)
