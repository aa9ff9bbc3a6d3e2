"""The score `nll`: the loss that most classifiers are trained on."""

from typing import ClassVar

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.grid import Domain
from fedcredal.types import Floats, Ints


class LogLoss(ClassScore):
    """Minus the logarithm of the class's probability. A probability of 0 scores about 708."""

    domain: ClassVar[Domain] = "positive"
    by_own_probability = True
    in_words = "A class's score is minus the natural logarithm of its probability."

    def every(self, outputs: Floats) -> Floats:
        return 0.0 - np.log(np.clip(outputs, np.finfo(float).tiny, 1.0))

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        return self.every(outputs[np.arange(len(labels)), labels])
