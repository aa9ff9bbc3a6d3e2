"""Thresholds, applied to rows."""

from dataclasses import dataclass
from functools import cached_property

from fedcredal.data.values import digest
from fedcredal.site.rows import SiteRows
from fedcredal.study.release import Release
from fedcredal.study.study import Study
from fedcredal.study.tasks.class_sets import LikeliestSets, PerClassSets
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.study.tasks.task import Cut, Outcomes, Task
from fedcredal.types import Floats


@dataclass(frozen=True, eq=False)
class Rule:
    """All that is needed to make regions: a threshold for each stratum.

    With `keeps_likeliest`, a `per_class` set always holds the likeliest class. Only a prototype
    needs the `releases` and the miss rate `level`.
    """

    study: Study
    thresholds: Floats
    keeps_likeliest: bool = False
    scorer: Scorer | None = None
    releases: tuple[Release, ...] = ()
    level: float = 0.0

    @property
    def fingerprint(self) -> str:
        return digest([self.study.fingerprint, self.thresholds.tolist(), self.keeps_likeliest])

    @cached_property
    def task(self) -> Task:
        bodies = ((release.body, release.size) for release in self.releases)
        return self._applied(self.study.task_with(self.scorer).fitted(bodies, self.level))

    @property
    def steps(self) -> list[str]:
        """How to apply it by hand. That needs no function of the user's own."""
        task = self._applied(self.study.task)
        steps = [task.score.in_words, *task.steps]
        if task.score.logits:
            how = "the softmax of each row" if task.score.probabilities else "the sigmoid of each"
            steps.insert(0, f"Turn the model's logits into probabilities, by {how}.")
        return steps

    def outcomes(self, rows: SiteRows) -> Outcomes:
        return self.task.outcomes(rows.outputs, rows.labels, Cut(self.thresholds, rows.groups))

    def _applied(self, task: Task) -> Task:
        if self.keeps_likeliest and isinstance(task, PerClassSets) and not self.study.is_alert:
            return LikeliestSets(score=task.score, strata=task.strata)
        return task
