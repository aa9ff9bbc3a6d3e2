"""A consortium in this process: the product's own mechanisms and sums, with seeded noise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.experiments.engine.scored import Scored
from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.keeping.tally import Sum, Tally
from fedcredal.privacy.sharing import LeftToKeepers, Sharing
from fedcredal.shaping.surveying import survey_size
from fedcredal.site.question import Question
from fedcredal.site.sample import Sample
from fedcredal.study.site_document import Sealed, SiteDocument
from fedcredal.types import Ints


@dataclass
class InProcess:
    """`rows` has the rows of `scored` that each site has left to calibrate on, in random order.

    Each person is down to one row already.
    """

    scored: Scored
    rows: dict[str, Ints]
    generator: np.random.Generator

    def ask(self, question: Question[Any]) -> list[Any]:
        if question.study.shape != self.scored.study.shape:
            self.scored = Scored.of(question.study, self.scored.rows)
        asked = map(question.at, self.rows)
        noises = map(SeededNoise, self.generator.spawn(len(self.rows)))
        steps = [(q, self._sample(q), noise) for q, noise in zip(asked, noises, strict=True)]
        return answered(steps, self.generator)

    def _sample(self, question: Question[Any]) -> Sample:
        """A survey uses up a site's first rows, which are as good as a secret pick."""
        site, rows = question.site, self.rows[question.site]
        if question.kind != "survey":
            return Sample(self.scored.read(rows))
        surveyed, self.rows[site] = np.split(rows, [survey_size(question.study, site, len(rows))])
        return question.sample(self.scored.rows.take(surveyed))


def answered(
    steps: Iterable[tuple[Question[Any], Sample, SeededNoise]], generator: np.random.Generator
) -> list[Any]:
    """Each site's answer to its question, and the keepers' tallies."""
    answers, exact = [], dict[tuple[str, tuple[str, ...]], list[SiteDocument]]()
    for question, sample, noise in steps:
        if question.keepers and sample.size:
            pool = question.study.roster.pool_of(question.site) or ""
            counts = question.mechanism(sample, LeftToKeepers(noise))
            exact.setdefault((pool, question.keepers), []).append(counts)
        else:
            answers.append(question.draw(sample, noise))
    for (pool, keepers), documents in exact.items():
        answers += _tallied(documents, pool, keepers, SeededNoise(generator.spawn(1)[0]))
    return answers


def _tallied(
    exact: list[SiteDocument], pool: str, keepers: tuple[str, ...], noise: SeededNoise
) -> Iterator[SiteDocument | Tally]:
    """The shares' masks would cancel. So the first keeper gets the counts, and the others zeros."""
    shares = [(np.asarray(d.count_table) * d.sealed_weight).astype(np.uint64) for d in exact]
    shape = min(share.shape for share in shares)
    epsilon = min((d.epsilon or 0.0) / d.sealed_weight for d in exact)
    sealed = Sealed(identifier="0" * 32, pool=pool, shape=shape, keepers=keepers)
    headings = [d.without_counts().model_copy(update={"sealed": sealed}) for d in exact]
    yield from headings
    marks = {heading.site: heading.mark.hex() for heading in headings}
    for keeper in keepers:
        total = Sum.spelled(Sharing().noisy_sum(shares, shape[1], epsilon, noise))
        batch = Sum(sites=marks, epsilon=epsilon, shape=shape, total=total)
        yield Tally(keeper=keeper, subject=exact[0].subject, sums=(batch,))
        shares = [np.zeros(shape, dtype=np.uint64)]
