"""The function behind a custom score, a loss, or a prototype's embedding."""

from typing import TypeAlias

from fedcredal.conformal.custom_scores import ScoreFunction
from fedcredal.conformal.prototype import Embedding
from fedcredal.tasks.losses import LossFunction

Scorer: TypeAlias = ScoreFunction | LossFunction | Embedding
