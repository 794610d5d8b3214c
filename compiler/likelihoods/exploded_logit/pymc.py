"""A sequence of choices as an observed PyMC variable.

Its value is the index of the alternative that each stage picks, by [case, stage], or -1.
Within a case, alternatives are in slots, which are padded to the size of the largest case.
"""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from choicec.compiler.arrays import Tensor
from choicec.compiler.backends.pymc.data_columns import choose_unused_name
from choicec.compiler.backends.pymc.model import ModelBuilder
from choicec.compiler.data.values import rank_within_groups
from choicec.compiler.likelihoods.case_labels import get_case_labels
from choicec.compiler.likelihoods.nested_logit.pymc import NestedLogitRV, mix_classes
from choicec.compiler.likelihoods.nested_logit.tree_kernel import UNAVAILABLE
from choicec.compiler.likelihoods.pymc_predictors import build_linear_predictor
from choicec.compiler.parameters.graph import sanitize_name

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.exploded_logit.stages import ChoiceStages
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def add_observed_variable(
    stages: ChoiceStages, shares: NestedLogitLikelihood, build: ModelBuilder
) -> None:
    model, rows, name = build.model, shares.rows, sanitize_name(shares.name)
    distribution = _StageDistribution(stages, shares)
    utilities = [
        build_linear_predictor(build.data, part.predictor.pieces, len(rows), build)
        for part in shares.components
    ]
    log_odds = [build(odds) for odds in shares.classes.log_odds] if shares.classes else [[0.0]]
    inputs = [pt.random.shared_rng(seed=None), pt.stack(utilities), pt.stack(log_odds)]
    inner = [variable.type() for variable in inputs]
    operation = NestedLogitRV(inner, distribution.sample_outcome(*inner), ndim_supp=1)
    operation.log_density = distribution.compute_logp
    dims = ("case", choose_unused_name(model, "stage", "_"))
    stage_labels = np.arange(distribution.observed.shape[1]) + 1
    model.add_coords({"case": get_case_labels(rows), dims[1]: stage_labels})
    observed = pm.Data(f"{name}_observed", distribution.observed, dims=dims)
    model.register_rv(operation(*inputs)[1], name, observed=observed, dims=dims)


class _StageDistribution:
    """In both methods, `utilities` are [class, row] and `log_odds` are [class, person]."""

    def __init__(self, stages: ChoiceStages, shares: NestedLogitLikelihood) -> None:
        rows, steps, self._shares = shares.rows, stages.steps, shares
        self._stages, slot = stages, rank_within_groups(rows.case)
        self._slot_rows = np.full((rows.case_count, slot.max() + 1), -1)
        self._slot_rows[rows.case, slot] = np.arange(len(rows))
        self._is_present, self._codes = (
            self._slot_rows >= 0,
            rows.alternatives.codes[self._slot_rows],
        )
        self.observed = np.full((rows.case_count, steps.max() + 1), -1)
        self.observed[rows.case[steps >= 0], steps[steps >= 0]] = rows.alternatives.codes[
            steps >= 0
        ]

    def compute_logp(self, value: Tensor, utilities: Tensor, log_odds: Tensor) -> Tensor:
        is_picked = pt.eq(value[:, :, None], self._codes[:, None]) & self._is_present[:, None]
        is_left = pt.eq(pt.cumsum(is_picked.astype("int64"), axis=1), is_picked)
        signs = self._stages.get_signs(np.arange(self.observed.shape[1]))
        signed = utilities[:, self._slot_rows][:, :, None] * signs[:, None]
        masked = pt.switch(is_left & self._is_present[:, None], signed, UNAVAILABLE)
        log_p = pt.special.log_softmax(masked, axis=3)
        class_logps = pt.switch(is_picked, log_p, 0.0).sum(axis=(2, 3)) * self._shares.weights
        classes = self._shares.classes
        return mix_classes(class_logps, log_odds, classes.person) if classes else class_logps[0]

    def sample_outcome(self, rng: Tensor, utilities: Tensor, log_odds: Tensor) -> list[Tensor]:
        table, cases = utilities[0, self._slot_rows], np.arange(len(self._codes))[:, None]
        if classes := self._shares.classes:
            membership = pt.special.softmax(log_odds.T, axis=1)
            rng, latent = pt.random.categorical(membership, rng=rng, return_next_rng=True)
            table = utilities[latent[classes.person][:, None], self._slot_rows]
        is_left, orders = pt.as_tensor(self._is_present), []
        for sign in self._stages.signs:
            rng, noisy = pt.random.gumbel(sign * table, 1.0, rng=rng, return_next_rng=True)
            orders.append(pt.argsort(pt.switch(is_left, -noisy, np.inf), axis=1))
            is_left &= pt.neq(np.arange(self._codes.shape[1]), orders[-1][:, :1])
        slots = pt.concatenate([*(order[:, :1] for order in orders[:-1]), orders[-1]], axis=1)
        codes = pt.as_tensor(self._codes)[cases, slots[:, : self.observed.shape[1]]]
        return [rng, pt.switch(self.observed >= 0, codes, -1)]
