"""Packs a mixed logit likelihood for its kernel."""

import warnings
from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.mixed_logit.kernel import (
    MixedLogitArguments,
    evaluate_mixed_logit_kernel,
)
from choicec.compiler.likelihoods.mixed_logit.pooled_offsets import split_pooled_offsets
from choicec.compiler.likelihoods.mixed_logit.site_locations import build_site_locations
from choicec.compiler.likelihoods.nested_logit.packing import LeafLayout
from choicec.compiler.likelihoods.nested_logit.tree_kernel import PackedTree
from choicec.compiler.likelihoods.packing import LaneLayout
from choicec.compiler.likelihoods.regression.packing import IntegratedEffects
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.predictors.pooling import RandomEffectGroup
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.thread_pool import build_partitioned_kernel
from choicec.compiler.selection.layouts import validate_design_size

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood

_SCALE, _TAIL_SCALE = 1.1, 2.0
"""The sds of the two normal components of the draws, in units of a person's posterior."""
_TAIL_SHARE = 0.125
_MAX_ADAPTATION_PASSES = 10
_CONVERGED_SHRINKAGE = 0.15
_RIDGE = 0.1
"""A fraction of the initial variances, added while fitting sites so that they have full rank."""


class Simulator(IntegratedEffects):
    """A simulated likelihood, as `mle` uses it. `inputs` are those of its kernel."""

    @abstractmethod
    def build_inputs(self, factor: Symbolic) -> Symbolic:
        """`factor` is the Cholesky factor of the random coefficients, row by row."""

    @abstractmethod
    def build_kernel(self) -> Kernel: ...

    @abstractmethod
    def compute_person_logp(self, inputs: Floats) -> Floats: ...

    @abstractmethod
    def compute_effective_draws(self, inputs: Floats) -> Floats: ...

    @abstractmethod
    def adapt_proposals(self, inputs: Floats) -> None: ...

    @abstractmethod
    def store_posterior(self, inputs: Floats) -> None: ...


class SimulatedLikelihood(Simulator):
    """Marginalises random coefficients over scrambled Sobol points, with a consecutive subsequence
    for each person.

    A person's posterior is much narrower than the population distribution, so `adapt_proposals`
    approximates each person's likelihood by a normal site. The kernel transforms the points to the
    posterior that the site implies, and reweights them (adaptive importance sampling).
    """

    def __init__(
        self,
        shares: NestedLogitLikelihood,
        parameters: Parameters,
        groupings: list[RandomEffectGroup],
        draw_count: int,
        seed: int,
    ) -> None:
        super().__init__(groupings)
        exploded, source_count = shares.explode(), len(shares.rows)
        shares = exploded.shares
        rows, leaves = shares.rows, LeafLayout.from_likelihood(shares)
        person = np.zeros(rows.case_count, dtype=np.int64)
        np.maximum.at(person, rows.case, groupings[0].group.labels.codes[exploded.rows])
        case_order, order = (
            np.argsort(person, kind="stable"),
            np.argsort(person[rows.case], kind="stable"),
        )
        columns, bases = (
            np.zeros((len(rows), self.column_count)),
            np.zeros(self.column_count * self.group_count, dtype=np.int64),
        )
        column_by_position = np.full(parameters.size, -1)
        for effect in self.effects:
            cells = self.get_flat_indexes(effect)
            bases[cells], column_by_position[effect.block.positions] = (
                effect.base,
                cells // self.group_count,
            )
            for indexed_column in shares.predictor.effects.get(effect, ()):
                member = indexed_column.get_indexes(len(rows)) - effect.block.start
                effect_rows = np.flatnonzero(member >= 0)
                columns[effect_rows, cells[member[effect_rows]] // self.group_count] += (
                    indexed_column.get_values(len(rows))[effect_rows]
                )
        self._signed = np.concatenate(
            [[e.sign != 0] * len(e.sd.labels) for e in self.effects]
        ).astype(np.int64)
        self._lanes = LaneLayout.from_case_count(draw_count, 1)
        self._normals = _build_draws(self.group_count, self.column_count, self._lanes, seed)
        self._sites = np.zeros((self.group_count, self.column_count + 1, self.column_count))
        self._ridge: Floats | None = None
        cases = np.zeros((rows.case_count + 1, 2), dtype=np.int64)
        cases[1:, 0] = np.cumsum(np.bincount(rows.case)[case_order])
        cases[:-1, 1] = leaves.grid.slot[shares.counts > 0][case_order]
        person_starts = np.append(0, np.cumsum(np.bincount(person, minlength=self.group_count)))
        pooled = split_pooled_offsets(
            shares.predictor.offsets,
            parameters,
            column_by_position,
            self._lanes.width,
            exploded.rows,
            source_count,
        )
        self._arguments = MixedLogitArguments(
            person_starts=person_starts,
            cases=cases,
            weights=shares.weights[case_order],
            slots=leaves.grid.slot[order],
            columns=columns[order],
            is_signed=self._signed,
            tree=PackedTree(leaves.starts, leaves.children, leaves.duplicate_leaves),
            offsets=pooled.tape,
            normals=self._normals,
            sites=self._sites,
            posterior=np.empty((0, 0, 0)),
            person_range=np.array([0, self.group_count]),
            person_weights=np.empty((0, 0)),
            pointwise=np.empty((0, 0)),
        )
        common = [
            indexed_column.take_rows(order)
            for indexed_column in shares.predictor.common + pooled.other_offsets
        ]
        utility = parameters.build_linear_predictor(common, len(rows))
        self._means = build_site_locations(
            symbolic.lookup_parameters(
                bases.reshape(self.column_count, self.group_count).T.ravel()
            ),
            utility,
            columns[order],
            rows.case[order],
            person[rows.case[order]],
            self._signed > 0,
        )
        self._leading_inputs = [
            utility,
            symbolic.lookup_parameters(leaves.log_allocations),
            self._means,
            *(values[order] for values in pooled.row_inputs),
        ]
        self._lambdas = symbolic.lookup_parameters(shares.tree.lambdas)

    def build_inputs(self, factor: Symbolic) -> Symbolic:
        return symbolic.concatenate_vectors([*self._leading_inputs, factor, self._lambdas])

    @property
    def input_size(self) -> int:
        return sum(x.size for x in (*self._leading_inputs, self._lambdas)) + self.column_count**2

    def build_serial_kernel(self) -> Kernel:
        return Kernel(evaluate_mixed_logit_kernel, self.input_size, self._arguments)

    def build_kernel(self, posterior: Floats | None = None) -> Kernel:
        size, arguments = self.input_size, self._arguments
        if posterior is not None:
            arguments = arguments._replace(posterior=posterior)

        def build_partition(people: slice) -> Kernel:
            partition = arguments._replace(person_range=np.array([people.start, people.stop]))
            return Kernel(evaluate_mixed_logit_kernel, size, partition)

        work = self._leading_inputs[0].size * self._lanes.case_count
        return build_partitioned_kernel(build_partition, self.group_count, work, size)

    def compute_person_logp(self, inputs: Floats) -> Floats:
        """Return each person's simulated log-likelihood at the kernel's `inputs`."""
        values = np.empty((1, self.group_count))
        arguments = self._arguments._replace(pointwise=values)
        Kernel(evaluate_mixed_logit_kernel, len(inputs), arguments)(inputs)
        return np.asarray(values[0])

    def compute_effective_draws(self, inputs: Floats) -> Floats:
        """Each person's effective number of importance draws at the kernel's `inputs`."""
        return np.asarray(1 / (self._compute_posterior(inputs)[1] ** 2).sum(axis=1))

    def adapt_proposals(self, inputs: Floats) -> None:
        """Fit each person's site by matching the moments of the posterior at `inputs`."""
        inputs, identity = inputs.copy(), np.eye(self.column_count)
        factor = self._get_factor(inputs)
        if self._ridge is None:
            self._ridge = _RIDGE * (factor**2).sum(axis=1) + 1e-100
        factor[:] = np.linalg.cholesky(factor @ factor.T + np.diag(self._ridge))
        inverse = np.linalg.inv(factor)
        locations = self._extract_means(inputs[None]).reshape(self.column_count, -1).T.copy()
        locations[:, self._signed > 0] = np.log(np.abs(locations[:, self._signed > 0]) + 1e-300)
        for _ in range(_MAX_ADAPTATION_PASSES):
            points, weights = self._compute_posterior(inputs)
            mean = points @ weights[:, :, None]
            points -= mean
            covariance = (points * weights[:, None]) @ points.transpose(0, 2, 1)
            # Shrink towards the previous covariance when the effective sample size is small.
            shrinkage = np.minimum(self.column_count * (weights**2).sum(axis=1), 0.5)[:, None, None]
            previous_covariance = np.linalg.inv(identity + factor.T @ self._sites[:, :-1] @ factor)
            values, vectors = np.linalg.eigh(
                (1 - shrinkage) * covariance + shrinkage * previous_covariance
            )
            precision = (vectors / np.minimum(values, 1)[:, None]) @ vectors.transpose(0, 2, 1)
            curvature = inverse.T @ (precision - identity) @ inverse
            slope = inverse.T @ precision @ mean + curvature @ locations[:, :, None]
            # In place, since the kernel holds the array's address.
            self._sites[:, :-1], self._sites[:, -1] = curvature, slope[:, :, 0]
            if shrinkage.max() < _CONVERGED_SHRINKAGE:
                break

    def _get_factor(self, inputs: Floats) -> Floats:
        """A view of the Cholesky factor among the kernel's `inputs`."""
        stop = len(inputs) - self._lambdas.size
        return inputs[stop - self.column_count**2 : stop].reshape(
            self.column_count, self.column_count
        )

    def _compute_posterior(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Return the standardised random coefficients by [person, term, draw], and their weights
        by [person, draw].
        """
        output = np.empty(self._normals.shape)
        self.build_kernel(output)(inputs)
        by_block = output.reshape(
            self.group_count, self._lanes.block_count, self.column_count + 1, -1
        )
        stacked = by_block.swapaxes(1, 2).reshape(self.group_count, self.column_count + 1, -1)
        return stacked[:, :-1], stacked[:, -1]

    def store_posterior(self, inputs: Floats) -> None:
        """Store each person's draws and their posterior weights at the estimate `inputs`."""
        points, weights = self._compute_posterior(inputs)
        self._weights = weights.copy()
        steps = (self._get_factor(inputs) @ points).swapaxes(0, 1)
        means = self._extract_means(inputs[None]).reshape(self.column_count, self.group_count, 1)
        self._coefficient_draws = means + steps
        self._coefficient_draws[self._signed > 0] = means[self._signed > 0] * np.exp(
            steps[self._signed > 0]
        )
        average = np.einsum("qpr,pr->qp", self._coefficient_draws, weights)
        self._estimated_means, self._average = means.reshape(1, -1), average.reshape(1, -1)
        # A person's posterior mean moves with the population's by its covariance with the draws.
        centred = self._coefficient_draws - average[:, :, None]
        covariance = np.einsum("qpr,pkr->pqk", centred * weights, points)
        self._sensitivity = covariance @ np.linalg.pinv(self._get_factor(inputs), rcond=1e-6)

    def sample_effects(self, inputs: Floats, rng: np.random.Generator | None) -> Floats:
        """Return each person's random coefficients minus their means: resampled by posterior
        weight with `rng`, and otherwise the posterior mean.
        """
        coefficients = average = self._average
        if rng is not None:
            people = np.arange(self.group_count)
            edges = (np.cumsum(self._weights, axis=1) + people[:, None]).ravel()
            draw_indexes = np.searchsorted(
                edges, people + rng.random((len(inputs), self.group_count)) * (1 - 1e-9)
            )
            coefficients = (
                self._coefficient_draws.reshape(self.column_count, -1)[:, draw_indexes]
                .transpose(1, 0, 2)
                .reshape(len(inputs), -1)
            )
        means, shape = (
            self._extract_means(inputs),
            (len(inputs), self.column_count, self.group_count),
        )
        is_signed = np.repeat(self._signed > 0, self.group_count)
        shifts = means - self._estimated_means
        shifts[:, is_signed] = np.log(means[:, is_signed] / self._estimated_means[:, is_signed])
        adjustments = np.einsum("pqk,dkp->dqp", self._sensitivity, shifts.reshape(shape)).reshape(
            means.shape
        )
        factors = np.exp(np.where(is_signed, adjustments, 0) / np.where(is_signed, average, 1))
        result: Floats = (
            np.where(is_signed, coefficients * factors, coefficients + adjustments) - means
        )
        return result

    def sample_population(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """As `sample_effects`, without conditioning on each person's choices."""
        shape = len(inputs), self.column_count, self.group_count
        steps = np.array(list(map(self._get_factor, inputs))) @ rng.standard_normal(shape)
        is_signed = self._signed > 0
        means = self._extract_means(inputs).reshape(shape)
        steps[:, is_signed] = means[:, is_signed] * np.expm1(steps[:, is_signed])
        return np.asarray(steps.reshape(len(inputs), -1))

    def _extract_means(self, inputs: Floats) -> Floats:
        """Return the mean coefficients in `inputs`, by [draw, column and person]."""
        start = self._leading_inputs[0].size + self._leading_inputs[1].size
        means = inputs[:, start : start + self._means.size].reshape(
            len(inputs), self.group_count, self.column_count
        )
        return means.transpose(0, 2, 1).reshape(len(inputs), -1)


def _build_draws(person_count: int, size: int, lanes: LaneLayout, seed: int) -> Array:
    """Draws from a normal scale mixture by [person and block, term, lane], for the kernel.

    The last term is minus their log density, without the normal's constant.
    """
    from scipy.stats import qmc

    draw_count, rng = lanes.block_count * lanes.width, np.random.default_rng(seed)
    validate_design_size(4 * size * person_count * draw_count)
    tail_count, components = int(np.ceil(_TAIL_SHARE * draw_count)), []
    # Each component has a whole sequence, so that the errors of successive people cancel.
    for count, scale in ((tail_count, _TAIL_SCALE), (draw_count - tail_count, _SCALE)):
        # Sobol warns unless the count is a power of two, which barely improves the balance.
        with warnings.catch_warnings(action="ignore"):
            points = qmc.Sobol(size, rng=rng).random(person_count * count)
        components.append(
            scale * ndtri(np.clip(points, 1e-9, 1 - 1e-9)).reshape(person_count, -1, size)
        )
    normals = np.concatenate(components, axis=1)
    squares, tail_share = (normals**2).sum(axis=2, keepdims=True), tail_count / draw_count
    log_density = np.logaddexp(
        *(
            np.log(share) - size * np.log(scale) - squares / (2 * scale**2)
            for share, scale in ((tail_share, _TAIL_SCALE), (1 - tail_share, _SCALE))
        )
    )
    by_lane = np.concatenate([normals, -log_density], axis=2).reshape(-1, lanes.width, size + 1)
    return np.ascontiguousarray(by_lane.swapaxes(1, 2), dtype=np.float32)
