"""The link functions, which map a family's `mu` to the linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    apply: Callable[[Any], Any]
    invert: Callable[[Any], Any]
    phrase: str
    """What the predictor is within a sentence, with `{}` for the outcome."""
    is_for_probabilities: bool = False


LINKS = {
    "identity": Link(np.asarray, np.asarray, "{}"),
    "log": Link(np.log, np.exp, "log {}"),
    "logit": Link(special.logit, special.expit, "the log odds of {}", is_for_probabilities=True),
    "probit": Link(special.ndtri, special.ndtr, "the probit of {}", is_for_probabilities=True),
}
