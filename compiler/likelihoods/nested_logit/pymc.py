"""Choices and sales as observed PyMC variables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob

from choicec.compiler.arrays import Ints, Tensor
from choicec.compiler.backends.pymc.model import ModelBuilder
from choicec.compiler.backends.pymc.tensor_design import DesignConverter
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.case_labels import get_case_labels
from choicec.compiler.likelihoods.nested_logit.kernel import INCLUSIVE_VALUE, TOTAL_ALPHA
from choicec.compiler.likelihoods.nested_logit.packing import PackedNestedLogit
from choicec.compiler.likelihoods.nested_logit.tensors.conversion import (
    convert_shares,
    pack_tensors,
)
from choicec.compiler.likelihoods.nested_logit.tensors.ops import TreeStructure, build_pointwise_op
from choicec.compiler.likelihoods.pymc_predictors import build_linear_predictor, expose_variable
from choicec.compiler.likelihoods.regression.pymc import add_distribution
from choicec.compiler.parameters.graph import get_level_dimension, sanitize_name
from choicec.compiler.predictors.linear_predictors import Predictor

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


class NestedLogitRV(SymbolicRandomVariable):  # type: ignore[misc]
    """Each case's chosen alternative, or its units by slot.

    `add_observed_variable` builds its inputs.
    """

    name = "nested_logit"
    _print_name = ("NestedLogit", "\\operatorname{NestedLogit}")
    log_density: Callable[..., Tensor]


@_logprob.register(NestedLogitRV)  # type: ignore[untyped-decorator]
def _compute_logprob(
    operation: NestedLogitRV, values: list[Tensor], _: Tensor, *inputs: Tensor, **__: Any
) -> Tensor:
    return operation.log_density(values[0], *inputs)


@_support_point.register(NestedLogitRV)  # type: ignore[untyped-decorator]
def _get_support_point(_: NestedLogitRV, variable: Tensor, *__: Tensor) -> Tensor:
    return pt.zeros_like(variable)


def convert_to_tensors(
    fitted: NestedLogitLikelihood, converter: DesignConverter, predictor: Predictor
) -> Design:
    shares = convert_shares(converter, fitted, predictor)
    controlled = shares.predictor.with_offsets(converter.fitted.controls)
    return converter.build_design(replace(shares, predictor=controlled), shares)


def add_observed_variable(shares: NestedLogitLikelihood, build: ModelBuilder) -> None:
    model, data = build.model, build.data
    packs, columns = zip(*(pack_tensors(data, part) for part in shares.components), strict=True)
    rows, grid, name = shares.rows, packs[0].grid, sanitize_name(shares.name)
    is_choice = data.design.spec.kind == "choice"
    outcome = _OutcomeDistribution(shares, packs, is_choice)
    # For choices, each slot's alternative; for sales, each market's total.
    case_data = (
        packs[0].lanes.to_blocks(grid.scatter_rows(rows.alternatives.codes, -1), np.int64)
        if is_choice
        else shares.totals
    )
    log_odds = (
        pt.stack([build(class_log_odds) for class_log_odds in shares.classes.log_odds])
        if shares.classes
        else pt.zeros((1, 1))
    )
    inputs = [
        pt.random.shared_rng(seed=None),
        pt.constant(case_data),
        pt.constant(shares.weights),
        log_odds,
    ]
    for pack, class_columns in zip(packs, columns, strict=True):
        inputs += [build(pack.inputs), class_columns, pt.constant(pack.predictor.indexes)]
    inner = [variable.type() for variable in inputs]
    operation = NestedLogitRV(
        inner, outcome.sample_outcome(*inner), ndim_supp=0 if is_choice else 1
    )
    operation.log_density = outcome.compute_logp
    labels = np.array(rows.alternatives.levels, dtype=object)
    model.add_coords({"case": get_case_labels(rows), "alternative": labels})
    if is_choice:
        observed, dims = rows.alternatives.codes[shares.counts > 0], ["case"]
    else:
        observed, dims = grid.scatter_rows(shares.counts, 0.0).T.astype(np.int64), ["case", "slot"]
        by_product = grid.slot_count == len(shares.tree.leaf_alternative)
        model.add_coord(
            "slot",
            labels[shares.tree.leaf_alternative] if by_product else np.arange(grid.slot_count),
        )
    observed = pm.Data(f"{name}_observed", observed, dims=dims)
    model.register_rv(operation(*inputs)[1], name, observed=observed, dims=dims)
    if shares.total is None:
        return
    shape, x = outcome.structures[0], inputs[4]
    predictor = shape.build_predictor(*inputs[4:7])
    log_mean = predictor[:, -1] + x[INCLUSIVE_VALUE] * shape.evaluate_tree(x, predictor)[1]
    mean = pt.exp(log_mean.ravel()[: rows.case_count])
    add_distribution(build, shares.total, mean, {"alpha": x[TOTAL_ALPHA]})


def expose_variables(
    shares: NestedLogitLikelihood, build: ModelBuilder, case: str = "case"
) -> None:
    """Name `utility` and `probability`. Unavailable alternatives have -inf and 0."""
    model, data, rows, classes = build.model, build.data, shares.rows, shares.classes
    labels = np.array(rows.alternatives.levels, dtype=object)
    model.add_coords({case: get_case_labels(rows), "alternative": labels})

    def scatter_rows(values: Tensor, fill: float) -> Tensor:
        table = pt.full((rows.case_count, len(labels)), np.float64(fill))
        return table[rows.case, rows.alternatives.codes].set(
            pt.switch(data.is_offered, values, fill)
        )

    utilities, probabilities = [], []
    for part in shares.components:
        indexed_columns = [
            indexed_column
            for indexed_column in part.predictor.pieces
            if indexed_column not in data.availability
        ]
        utilities.append(
            scatter_rows(build_linear_predictor(data, indexed_columns, len(rows), build), -np.inf)
        )
        pack, columns = pack_tensors(data, part)
        inputs = build(pack.inputs), columns, pt.constant(pack.predictor.indexes)
        block, lane = np.divmod(pack.grid.case, pack.lanes.width)
        log_probability = _build_tree_structure(pack).compute_log_probabilities(*inputs)[
            block, pack.grid.slot, lane
        ]
        probabilities.append(scatter_rows(pt.exp(log_probability), 0.0))
    dims: tuple[str, ...] = (case, "alternative")
    if classes is None:
        expose_variable(model, "utility", utilities[0], dims)
        expose_variable(model, "probability", probabilities[0], dims)
        return
    log_odds = pt.stack([build(class_log_odds) for class_log_odds in classes.log_odds])
    membership = pt.special.softmax(log_odds, axis=0)[:, classes.person, None]
    expose_variable(model, "utility", pt.stack(utilities), (get_level_dimension("share"), *dims))
    expose_variable(model, "probability", (membership * pt.stack(probabilities)).sum(axis=0), dims)


def mix_classes(class_logps: Tensor, log_odds: Tensor, person: Ints) -> Tensor:
    """Return each person's log-likelihood in that person's first case, and 0 in the others.

    `class_logps` are [class, case], and `log_odds` are [class, person].
    """
    joint = pt.special.log_softmax(log_odds, axis=0)[:, person].inc(class_logps)
    first_cases = np.unique(person, return_index=True)[1]
    return pt.zeros(len(person))[first_cases].set(pt.logsumexp(joint, axis=0))


def _build_tree_structure(pack: PackedNestedLogit) -> TreeStructure:
    return TreeStructure(
        pack.predictor.entries,
        pack.starts,
        pack.children,
        pack.is_overdispersed,
        pack.duplicate_leaves,
        pack.concentration_lookup,
    )


class _OutcomeDistribution:
    """The variable's density and sampler. `parts` are x, columns and indexes, for each class."""

    def __init__(
        self, shares: NestedLogitLikelihood, packs: Sequence[PackedNestedLogit], is_choice: bool
    ) -> None:
        self.structures = list(map(_build_tree_structure, packs))
        self._operations = list(map(build_pointwise_op, self.structures))
        self._lanes, self._is_choice = packs[0].lanes, is_choice
        self._person = shares.classes.person if shares.classes else None

    def compute_logp(
        self, value: Tensor, case_data: Tensor, weights: Tensor, log_odds: Tensor, *parts: Tensor
    ) -> Tensor:
        counts = (
            pt.eq(case_data, self._to_blocks(value[:, None])[:, 0][:, None])
            if self._is_choice
            else self._to_blocks(value)
        )
        if duplicate_count := self.structures[0].leaf_count - self.structures[0].slot_count:
            counts = pt.concatenate(
                [counts, pt.zeros((self._lanes.block_count, duplicate_count, self._lanes.width))],
                axis=1,
            )
        class_logps = [
            operation(*class_inputs, counts.astype("float64")).ravel()[: self._lanes.case_count]
            for operation, class_inputs in zip(
                self._operations, batched(parts, 3, strict=True), strict=True
            )
        ]
        if self._person is not None:
            return mix_classes(pt.stack(class_logps) * weights, log_odds, self._person)
        if self._is_choice:
            return class_logps[0] * weights
        return (
            class_logps[0]
            + pt.gammaln(value.sum(axis=1) + 1.0)
            - pt.gammaln(value + 1.0).sum(axis=1)
        ) * weights

    def sample_outcome(
        self, rng: Tensor, case_data: Tensor, _: Tensor, log_odds: Tensor, *parts: Tensor
    ) -> list[Tensor]:
        cases = pt.arange(self._lanes.case_count)
        class_probabilities = [
            pt.exp(self._from_blocks(structure.compute_log_probabilities(*class_inputs)))
            for structure, class_inputs in zip(
                self.structures, batched(parts, 3, strict=True), strict=True
            )
        ]
        p = class_probabilities[0]
        if self._person is not None:
            rng, latent = pt.random.categorical(
                pt.special.softmax(log_odds.T, axis=1), rng=rng, return_next_rng=True
            )
            p = pt.stack(class_probabilities)[latent[self._person], cases]
        if self._is_choice:
            rng, slot = pt.random.categorical(p, rng=rng, return_next_rng=True)
            return [rng, self._from_blocks(case_data)[cases, slot]]
        if self.structures[0].overdispersed:
            concentration = self.structures[0].get_concentration(parts[0], parts[2])
            alpha = self._from_blocks(concentration[:, None]) * p + 1e-100
            rng, boosted_gamma = pt.random.gamma(
                alpha + 1, scale=1.0, rng=rng, return_next_rng=True
            )
            rng, uniform = pt.random.uniform(pt.zeros_like(p), 1.0, rng=rng, return_next_rng=True)
            # In logs, since a gamma draw with a tiny shape underflows to zero.
            p = pt.special.softmax(pt.log(boosted_gamma) + pt.log(uniform) / alpha, axis=1)
        return list(
            pt.random.multinomial(
                case_data.astype("int64"), p * (1 - 1e-12), rng=rng, return_next_rng=True
            )
        )

    def _from_blocks(self, folded: Tensor) -> Tensor:
        lanes = self._lanes
        return folded.transpose(0, 2, 1).reshape((lanes.block_count * lanes.width, -1))[
            : lanes.case_count
        ]

    def _to_blocks(self, table: Tensor) -> Tensor:
        lanes = self._lanes
        padding = pt.zeros(
            (lanes.block_count * lanes.width - lanes.case_count, table.shape[1]), table.dtype
        )
        return (
            pt.concatenate([table, padding])
            .reshape((lanes.block_count, lanes.width, -1))
            .transpose(0, 2, 1)
        )
