"""Seeing which rows reach a mechanism, without the ledger's help."""

from dataclasses import replace

import numpy as np

from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.surveying import SurveyQuestion


def watched(monkeypatch):
    """A dict in which each draw leaves the places of its rows in the table, under its kind.

    Each row carries its place in a further column, which is taken off before the draw.
    """
    seen = {}
    for kind in (ReleaseQuestion, SurveyQuestion, RecheckQuestion):

        def sample(query, rows, real=kind.sample):
            found = real(query, rows)
            return replace(found, values=np.column_stack([found.values, np.arange(len(rows))]))

        def draw(query, sample, noise, real=kind.draw):
            values, places = sample.values.T
            seen[query.kind] = places[places >= 0].astype(int)
            return real(query, replace(sample, values=values), noise)

        monkeypatch.setattr(kind, "sample", sample)
        monkeypatch.setattr(kind, "draw", draw)
        monkeypatch.setattr(kind, "blank", (np.inf if kind is ReleaseQuestion else -1, -1))
    return seen
