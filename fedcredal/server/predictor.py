"""The shared rule: regions, contours and credal sets for new rows."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import Contour
from fedcredal.credal.hull import Hull
from fedcredal.credal.measures import RowUncertainty, uncertainty
from fedcredal.credal.polytope import ProbabilityInterval
from fedcredal.data import arrays
from fedcredal.data.batches import is_array, untracked
from fedcredal.data.files import PathLike, write_text
from fedcredal.data.names import NO_COLUMN, listed, name_of
from fedcredal.data.values import composed
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.privacy.learn_then_test import Tested
from fedcredal.server.members import (
    Bound,
    Member,
    PredictorFile,
    Summed,
    check_sites,
    highest,
    members,
)
from fedcredal.server.rule import Rule
from fedcredal.server.scorecard import Performance, released
from fedcredal.server.summary import level_caution, summary
from fedcredal.server.validation import Validation, risk_bounds
from fedcredal.site.batches import Batch
from fedcredal.site.frames import Frame
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.roles import check_model, groups_in
from fedcredal.study.keys import checked_alpha
from fedcredal.study.release import Release
from fedcredal.study.schemes.ladder import Steps
from fedcredal.study.study import Study
from fedcredal.study.tasks import own_scores
from fedcredal.study.tasks.class_sets import ClassSets
from fedcredal.study.tasks.decisions import Decisions
from fedcredal.study.tasks.points import Points
from fedcredal.study.tasks.tags import Tags
from fedcredal.study.tasks.task import Cut, checked_blocks
from fedcredal.types import Bools, Floats, Ints


@dataclass(frozen=True, repr=False)
class Predictor:
    """One rule that covers every member. `aggregate` makes it, and `load` opens a saved one.

    It is computed from the releases alone, so using or publishing it costs no privacy. Its methods
    share these parameters.

    Parameters
    ----------
    outputs : array or frame of shape (rows, classes), (rows, outputs) or (rows,)
        The model's, as `release` takes them.
    alpha : float, optional
        A miss rate other than the study's, unless that has a `confidence`. For a list of them, the
        result gets a last axis.
    site : str, optional
        Use this site's own rule, which is tighter and valid there only. A pooled site gets its
        pool's, with a warning. A pool's name works too.
    group : array of shape (rows,), or one value
        Each row's group, if the study lists `groups`. A frame's `group` column is the default.

    Attributes
    ----------
    study, releases, sites
    members : dict
        The sites that are covered alone, and the pools, by name.
    bounds
        Each level's threshold, and the member that sets it.
    missing : tuple of str
        The expected sites that were left out, and are not covered.

    Examples
    --------
    >>> import fedcredal as fc
    >>> study = fc.Study(score="lac", classes=["ill", "well"], private=False)
    >>> release = fc.release(study, [[0.3, 0.7]] * 9, ["ill"] * 9, site="north")
    >>> fc.aggregate(study, [release]).predict_set([[0.4, 0.6], [0.1, 0.9]]).tolist()
    [[True, True], [False, True]]
    """

    study: Study
    releases: tuple[Release, ...]
    members: dict[str, Member] = field(compare=False)
    bounds: tuple[Bound, ...]
    missing: tuple[str, ...] = ()
    scorer: own_scores.Scorer | None = None
    keeps_likeliest: bool = False
    batches: tuple[Batch[Release], ...] = field(default=(), compare=False)

    def predict_set(
        self, outputs: Any, *, alpha: Any = None, site: str | None = None, group: Any = None
    ) -> Bools:
        """(rows, classes): whether each class is in each row's set.

        No set is empty, but for `recall`. Masks have their outputs' shape: an array or a list gives
        the same, and any other iterable of cases gives a generator.
        """
        return self._regions("predict_set", outputs, alpha, site, group)

    def predict_interval(
        self, outputs: Any, *, alpha: Any = None, site: str | None = None, group: Any = None
    ) -> Floats:
        """(rows, 2): the ends of each row's closed interval; or (rows, targets, 2)."""
        return self._regions("predict_interval", outputs, alpha, site, group)

    def threshold(self, *, alpha: float | None = None, site: str | None = None) -> float | Floats:
        """The largest score in the region, for each stratum. For a prototype it is a radius."""
        thresholds = self.rule(alpha, site).thresholds
        return thresholds if self.study.strata.noun else float(thresholds[0])

    def cutoffs(self, *, alpha: float | None = None, site: str | None = None) -> dict[Any, Any]:
        """The least probability that puts each listed class in the set.

        It is for `recall`, and for `lac` or `nll` with `per_class`. For `precision` it is the least
        that makes the class the answer, or infinite if none does.

        That is {class: cut-off}, or with `groups`, {group: {class: cut-off}}.
        """
        score, labels = self.study.scoring, self.study.task.with_cutoffs
        if not (labels and isinstance(score, ClassScore)):
            raise InputError(
                "cut-offs are for the scores `recall` and `precision`, and for `lac` or `nll` in a "
                "study with `per_class`"
            )
        table = self.rule(alpha, site).thresholds.reshape(len(self.study.groups or [None]), -1)
        table = np.broadcast_to(table, (len(table), len(labels)))
        each = [dict(zip(labels, map(score.cutoff, row), strict=True)) for row in table]
        return dict(zip(self.study.groups, each, strict=True)) if self.study.groups else each[0]

    def performance(self, member: str | None = None) -> dict[str | None, Performance]:
        """An alert's sensitivity, specificity, precision and share flagged, with 95% intervals.

        They are of a pool's calibration rows, and cost no more privacy. The keys are the groups, or
        None. `member` names the pool, if there are several. It is empty if the releases do not say:
        a site that is covered alone gets these figures from a recheck.
        """
        pools = [pool for pool in self.members.values() if pool.pooled]
        if member is None and len(pools) > 1:
            raise InputError(f"name one of the pools: {listed([pool.name for pool in pools])}")
        chosen = pools if member is None else [self.member_of(member)]
        each = zip(self.study.groups or [None], self.rule().thresholds, strict=False)
        found = {g: released(pool, k, t) for k, (g, t) in enumerate(each) for pool in chosen}
        return {group: card.performance() for group, card in found.items() if card}

    def risk(self, outputs: Any, *, site: str | None = None, group: Any = None) -> Floats:
        """(rows, 2): for the score `precision`, bounds on the outcome's rate in each row's band.

        The outcome is the second of two classes, or with more, that the top class is right. The
        bounds are the hull of the members' 95% intervals. They speak of a band, and not of one row.
        """
        self._decisions("risk")
        return self.risks(*self._checked(outputs, site, group), site)

    def risks(self, matrix: Floats, groups: Ints | None, site: str | None) -> Floats:
        """`risk`, for an output matrix and the positions of its rows' groups."""
        probabilities = np.empty(len(matrix))
        task = self._decisions("risk")
        for rows, block in checked_blocks(task.score, matrix):
            probabilities[rows] = task.axis(block)
        edges, bounds = self.risks_by_band(site)
        return bounds[0 if groups is None else groups, np.searchsorted(edges, probabilities)]

    def risks_by_band(self, site: str | None) -> tuple[Floats, Floats]:
        """The table in which `risk` looks a row up: see `risk_bounds`."""
        return risk_bounds(self._members(site))

    def validation(self, member: str | None = None, *, group: Any = None) -> Validation:
        """For the score `precision`: the model's AUC, observed rates by band, and net benefit.

        They are of one `member`'s calibration rows, or of all together, and cost no more privacy.
        `group` picks one of the study's groups.
        """
        binary, groups = len(self._decisions("validation").classes) == 2, self.study.groups or ()
        if group is not None and name_of(group) not in groups:
            raise InputError(f"{group!r} is not among the study's `groups`")
        place = None if group is None else groups.index(name_of(group))
        return Validation.of(self._members(member), place, binary=binary)

    def contour(
        self, outputs: Any, candidates: Any = None, *, site: str | None = None, group: Any = None
    ) -> Floats:
        """(rows, classes): each class's plausibility. The region is where it exceeds alpha.

        For regression, give the labels to ask about: (candidates,) or (rows, candidates).
        For a prototype, `outputs` are the candidates, and each gets one value.
        """
        matrix, groups = self._checked(outputs, site, group)
        return self.plausibilities(matrix, candidates, site, groups)

    def plausibilities(
        self, matrix: Floats, candidates: Any, site: str | None, groups: Ints | None
    ) -> Floats:
        """`contour`, for an output matrix and the positions of its rows' groups."""
        rule = self.rule(site=site)
        cut = Cut(rule.thresholds, groups, self._contours(site))
        return rule.task.plausibilities(matrix, candidates, cut)

    def p_values(self, points: Any, *, site: str | None = None) -> Floats:
        """For a prototype, one value a row: at most alpha marks an outlier. No row is lifted."""
        if not isinstance(task := self.rule(site=site).task, Points):
            raise InputError("p_values is for the score 'prototype': use contour")
        return task.p_values(Frame(self.study, points).matrix())

    def credal_set(
        self, output: Any, candidates: Any = None, *, group: Any = None
    ) -> Hull | ProbabilityInterval:
        """The hull of the members' credal sets at one row, over the classes or the candidates.

        For the score `precision`, it holds the distributions that are within the row's `risk`.
        """
        if self.study.task.drawn:
            raise InputError(
                f"the score {self.study.score!r} has no credal set over one row's labels"
            )
        if isinstance(self.study.task, Points):
            return Hull.of_contours([self.contour(output, candidates, site=s) for s in self.sites])
        if hasattr(output, "index") and hasattr(output, "to_frame"):  # One row of a pandas frame.
            output = output.to_frame().T
        row = output if hasattr(output, "columns") else np.reshape(untracked(output), (1, -1))
        (matrix, groups), rule = self._checked(row, None, group), self.rule()
        if len(matrix) != 1:
            raise InputError("credal_set takes one row")
        if isinstance(rule.task, Decisions):
            classes = matrix.shape[1]
            outcome = 1 if classes == 2 else int(matrix.argmax())
            return ProbabilityInterval(
                classes, outcome, *self.risks(matrix, groups, None)[0].tolist()
            )
        cuts = (
            Cut(rule.thresholds, groups, m.contours, self._highest) for m in self.members.values()
        )
        contours = np.concatenate([rule.task.plausibilities(matrix, candidates, c) for c in cuts])
        if (contours.max(axis=1) < 1).any():
            raise InputError("the candidates must include the centre of the row's interval")
        return Hull.of_contours(contours)

    def uncertainty(
        self, outputs: Any, *, site: str | None = None, group: Any = None
    ) -> RowUncertainty:
        """Each row's total, epistemic and aleatoric uncertainty, imprecision and credibility."""
        self.check_uncertainty()
        return self.measures(*self._checked(outputs, site, group), site)

    def measures(self, matrix: Floats, groups: Ints | None, site: str | None) -> RowUncertainty:
        """`uncertainty`, for an output matrix and the positions of its rows' groups."""
        rule = self.rule(site=site)
        assert isinstance(rule.task, ClassSets)
        cut = Cut(rule.thresholds, groups, self._contours(site))
        lifted = uncertainty(rule.task.plausibilities(matrix, None, cut))
        return RowUncertainty(**vars(lifted), credibility=rule.task.credibilities(matrix, cut))

    def check_uncertainty(self) -> None:
        """Refuse a study whose regions are not sets of classes."""
        if isinstance(self.study.task, Decisions):
            raise InputError("the score 'precision' has no measures of uncertainty: use its `risk`")
        if not isinstance(self.study.task, ClassSets):
            why = "a case may have several tags" if self.study.classes else "this study has none"
            raise InputError(f"uncertainty is measured over classes, of which one is true: {why}")

    def using(self, scorer: own_scores.Scorer) -> "Predictor":
        """This predictor with its custom score or embedding, a function which files cannot hold."""
        self.study.task_with(scorer)
        return replace(self, scorer=scorer)

    def rule(self, alpha: float | None = None, site: str | None = None) -> Rule:
        """The thresholds at a level, and all else that is needed to apply them."""
        contours, levels = self._contours(site), self.study.strata.levels
        if alpha is not None and levels != (levels := (checked_alpha(alpha),) * len(levels)):
            if self.study.confidence:
                raise InputError(
                    f"the study's `confidence` holds at its own miss rate only, not at alpha = "
                    f"{levels[0]:g}. That takes a study of its own"
                )
            _warn(level_caution(self.study, levels[0], contours))
        _warn(self._member_caution(site))
        thresholds = np.array(
            [c.threshold(level) for c, level in zip(contours, levels, strict=True)]
        )
        releases = self.releases if site is None else self.member_of(site).releases
        return Rule(self.study, thresholds, self.keeps_likeliest, self.scorer, releases, levels[0])

    def member_of(self, site: str) -> Member:
        """A site that is covered alone, the pool that a site is in, or a pool by its name."""
        name = composed(str(site))
        if name in self.sites:
            name = self.study.roster.member_name(name)
        if name not in self.members:
            raise InputError(f"site {site!r} is not in the predictor: {listed(self.sites)}")
        return self.members[name]

    def _member_caution(self, site: str | None) -> str | None:
        """What a member's own rule does not promise."""
        if site is None:
            return None
        member, cautions = self.member_of(site), []
        if member.pooled and member.name != site:
            cautions.append(
                f"site {site!r} is covered only as part of {member.title}. This is the pool's "
                "rule, for its rows together: single sites are NOT covered"
            )
        if self.study.confidence and len(self.members) > 1:
            cautions.append(
                f"the confidence of this rule holds for {member.title} alone. If each member uses "
                "its own rule, it is more likely that one of them is short"
            )
        return "; ".join(cautions) or None

    def check_sites(self, names: Iterable[str], site: str | None, way_out: str) -> None:
        """Refuse rows that are marked with a site at which this rule promises nothing."""
        covered = ("", *self.sites) if site is None else self.member_of(site).sites
        if strangers := sorted(set(names) - set(map(name_of, covered))):
            whose = "this predictor" if site is None else f"the own rule of {site!r}"
            raise InputError(
                f"some rows are marked with a site at which {whose} promises nothing: "
                f"{listed(strangers)}. Leave them out. {way_out}"
            )

    def groups_of(
        self, column: Callable[[str], Any], rows: int, site: str | None, group: Any = None
    ) -> Ints | None:
        """Check a table's marks against the rule, and give each row's group, if there are any.

        `column` gives a role's column, or None.
        """
        if self.study.model:
            check_model(self.study, column=column("model"))
        if (marked := column("site")) is not None:
            way_out = f"To go on with no promise, leave out that column (--column site={NO_COLUMN})"
            self.check_sites(arrays.coded(marked, "sites")[0], site, way_out)
        group = column("group") if group is None and self.study.groups else group
        groups, unlisted = groups_in(self.study, group, rows)
        if unlisted:
            given = "lowest cut-off" if self.study.has_cutoffs else "widest region"
            _warn(
                f"some rows are in no listed group: {listed(unlisted)}. They get the {given}, and "
                "no promise"
            )
        return groups

    @cached_property
    def sites(self) -> tuple[str, ...]:
        return tuple(release.site for release in self.releases)

    @property
    def simulated(self) -> bool:
        return self.releases[0].simulated

    @property
    def binding_site(self) -> str | None:
        """The member that makes the region as wide as it is; with strata, an unbounded one."""
        levels = self.study.strata.levels
        bounds = [bound for bound in self.bounds if bound.level == levels[bound.stratum]]
        sites = [b.site for b in bounds if b.threshold is None] or [b.site for b in bounds]
        return max(sites, key=sites.count, default=None)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the rule: its study and its thresholds."""
        return self.rule().fingerprint

    def summary(self) -> str:
        """What the predictor promises, and to whom, in a few lines."""
        return "\n".join(summary(self))

    def __repr__(self) -> str:
        return f"<Predictor ({self.study.score}): {' '.join(self.summary().splitlines())}>"

    def to_json(self) -> str:
        """The text of its file."""
        pooled = (m for m in self.members.values() if m.pooled)
        pools: Any = {m.name: m.contours for m in pooled if not isinstance(m.contours[0], Tested)}
        return PredictorFile(
            study=self.study,
            missing=self.missing,
            keeps_likeliest=self.keeps_likeliest,
            bounds=self.bounds,
            pools={name: tuple(map(Steps.of, contours)) for name, contours in pools.items()},
            sums=tuple(map(Summed.of, self.batches)),
            releases=self.releases,
        ).to_json()

    def save(self, path: PathLike) -> None:
        """Write its file, which `fedcredal.load` opens."""
        write_text(path, self.to_json())

    @classmethod
    def load(cls, path: PathLike) -> "Predictor":
        """Open a file, which must hold a predictor."""
        return cls.from_file(PredictorFile.load(path))

    @classmethod
    def from_file(cls, file: PredictorFile) -> "Predictor":
        question = ReleaseQuestion(study=file.study)
        for release in file.releases:
            question.check_form(release)
        check_sites(file.study, file.releases, file.missing)
        spanned = members(file.study, file.releases, batches := file.batches, file.pools)
        stored = file.study, file.releases, spanned, file.bounds, file.missing
        return cls(*stored, keeps_likeliest=file.keeps_likeliest, batches=batches)

    @cached_property
    def _highest(self) -> tuple[Contour, ...]:
        each = zip(*(member.contours for member in self.members.values()), strict=True)
        return tuple(map(highest, each))

    def _contours(self, site: str | None) -> tuple[Contour, ...]:
        return self._highest if site is None else self.member_of(site).contours

    def _members(self, site: str | None) -> list[Member]:
        if site is None:
            return [*self.members.values()]
        member = self.member_of(site)
        if member.pooled and member.name != site:
            _warn(f"these figures are for all of {member.title}, and not for site {site!r} alone")
        return [member]

    def _decisions(self, method: str) -> Decisions:
        if not isinstance(task := self.study.task, Decisions):
            raise InputError(f"`{method}` is for the score 'precision', not {self.study.score!r}")
        return task

    def _regions(self, method: str, outputs: Any, alpha: Any, site: str | None, group: Any) -> Any:
        if (right := self.study.task.predicts) != method:
            kind = "sets of classes" if method == "predict_set" else "intervals"
            raise InputError(
                f"the regions are not {kind}: use {right or 'contour, threshold or p_values'}"
            )
        as_given = isinstance(task := self.study.task, Tags) and task.takes_as_given(outputs)
        matrix, groups = self._checked(outputs, site, group, as_given=as_given)

        def at(level: float | None) -> Any:
            rule = self.rule(level, site)
            if as_given and isinstance(rule.task, Tags):
                places = groups if groups is None or np.ndim(group) else int(groups[0])
                return rule.task.sets(outputs, rule.thresholds, places)
            return rule.task.regions(matrix, Cut(rule.thresholds, groups))

        if not np.ndim(alpha):
            return at(alpha)
        if not (self.study.task.tabular or is_array(outputs)):
            raise InputError("a list of miss rates needs the cases as one array")
        if not len(alpha):
            raise InputError("the list of miss rates is empty")
        return np.moveaxis(np.array([at(level) for level in alpha]), 0, -1)

    def _checked(
        self, outputs: Any, site: str | None, group: Any, *, as_given: bool = False
    ) -> tuple[Floats, Ints | None]:
        arrays.check_aligned(outputs, group)
        frame = Frame(self.study, outputs)
        if self.study.task.tabular and not as_given:
            matrix = frame.matrix()
        else:  # The cases are read later.
            known = np.ndim(group) and is_array(outputs)
            matrix = np.empty((len(outputs) if known else np.size(group), 0))
        return matrix, self.groups_of(frame.column, len(matrix), site, group)


def _warn(caution: str | None) -> None:
    if caution:
        warnings.warn(caution, FedcredalWarning, stacklevel=4)
