"""Packs a regression likelihood for a kernel: row by row, or as sufficient statistics."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.case_ordering import CaseOrdering
from choicec.compiler.likelihoods.packing import (
    LaneLayout,
    PackedCoefficients,
    PredictorPacker,
    build_single_slot_grid,
)
from choicec.compiler.likelihoods.regression import kernel
from choicec.compiler.likelihoods.regression.gaussian_kernel import (
    CsrMatrix,
    GaussianArguments,
    evaluate_gaussian_kernel,
    sample_effects,
)
from choicec.compiler.likelihoods.regression.registry import get_family
from choicec.compiler.parameters.effect_scales import order_effects
from choicec.compiler.predictors.column_centring import centre_columns
from choicec.compiler.predictors.design_matrix import (
    IndexedColumn,
    compute_gram_matrix,
    compute_linear_predictor,
)
from choicec.compiler.predictors.parameter_vector import ONE, Parameters
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.linear_predictor import PackedPredictor
from choicec.compiler.runtime.thread_pool import build_partitioned_kernel

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood

_MAX_INTEGRATED_COLUMNS = 12


@dataclass(frozen=True)
class PackedRegression:
    inputs: Symbolic
    lanes: LaneLayout
    predictor: PackedPredictor
    data: Floats
    family: str
    link: str
    exponentiate: bool
    dispersion_lookup: int

    def build_kernel(self, pointwise: Floats | None = None) -> Kernel:
        compute_terms = get_family(self.family).get_terms_function(self.link)
        address = kernel.compile_family(compute_terms, self.dispersion_lookup >= 0)

        def build_partition(blocks: slice) -> Kernel:
            arguments = kernel.RegressionArguments(
                predictor=self.predictor.select_blocks(blocks),
                data=self.data[blocks],
                family_address=address,
                exponentiate=self.exponentiate,
                dispersion_lookup=self.dispersion_lookup,
                pointwise=np.empty((0, 0)) if pointwise is None else pointwise[blocks],
            )
            return Kernel(kernel.evaluate_regression_kernel, self.inputs.size, arguments)

        work = self.lanes.case_count * (2 + len(self.predictor.entries) // 8)
        return build_partitioned_kernel(
            build_partition, self.lanes.block_count, work, self.inputs.size
        )

    def reorder_cases(self, ordering: CaseOrdering) -> PackedRegression:
        data = ordering.reorder_blocks(self.data)
        data[:, kernel.WEIGHT] *= ordering.is_real
        return replace(
            self,
            lanes=ordering.lanes,
            predictor=ordering.reorder_predictor(self.predictor),
            data=data,
        )


def pack_regression(regression: RegressionLikelihood, parameters: Parameters) -> PackedRegression:
    row_count = len(regression.weights)
    lanes = LaneLayout.from_case_count(row_count, 1)
    packer = PredictorPacker(lanes)
    packer.add_columns(regression.predictor.pieces, build_single_slot_grid(row_count), [[0]])
    data = lanes.to_blocks([regression.gaussian_response, regression.trials, regression.weights])
    data[:, kernel.WEIGHT] = lanes.to_blocks([regression.weights], pad=False)[:, 0]
    dispersion = symbolic.lookup_parameters([*regression.dispersion.values(), ONE, ONE][:2])
    dispersion_lookup = packer.add_lookup(parameters, regression.pooled_dispersion)
    return PackedRegression(
        inputs=symbolic.concatenate_vectors(
            [packer.coefficients.build_vector(parameters), dispersion]
        ),
        lanes=lanes,
        predictor=packer.build_predictor(),
        data=data,
        family=regression.family,
        link=regression.link,
        exponentiate=(regression.link, regression.distribution.kernel_link) == ("log", "identity"),
        dispersion_lookup=dispersion_lookup,
    )


def has_sufficient_statistics(regression: RegressionLikelihood) -> bool:
    """A nonlinear offset has a coefficient for every row, which leaves nothing to compress."""
    offsets = (
        indexed_column
        for indexed_column in regression.predictor.offsets
        if indexed_column.values is None
    )
    row_count = len(regression.weights)
    if any(term.block and term.block.is_ill_conditioned for term in regression.predictor.terms):
        return False  # X'X would be numerically singular.
    if regression.pooled_dispersion is not None:
        return False
    return regression.is_gaussian and not any(
        np.ptp(indexed_column.index) >= row_count // 2 for indexed_column in offsets
    )


def find_integrable_groupings(
    regression: RegressionLikelihood, groupings: Sequence[RandomEffectGroup]
) -> list[RandomEffectGroup]:
    """The groupings, all on one group, whose integration removes the most parameters."""
    by_group: dict[frozenset[str], list[RandomEffectGroup]] = {}
    for grouping in groupings if has_sufficient_statistics(regression) else ():
        effects = grouping.effects
        if all(
            e in regression.predictor.effects and not (e.sign or e.has_children or e.chains)
            for e in effects
        ):
            group_groupings = by_group.setdefault(grouping.group.columns, [])
            column_count = sum(
                len(e.sd.labels) for g in [*group_groupings, grouping] for e in g.effects
            )
            has_same_labels = not group_groupings or np.array_equal(
                group_groupings[0].group.labels.codes, grouping.group.labels.codes
            )
            if column_count <= _MAX_INTEGRATED_COLUMNS and has_same_labels:
                group_groupings.append(grouping)
    return max(
        by_group.values(), key=lambda g: sum(len(e.level) for x in g for e in x.effects), default=[]
    )


class IntegratedEffects(ABC):
    """Effects that a kernel marginalises, and that are sampled afterwards."""

    def __init__(self, groupings: list[RandomEffectGroup]) -> None:
        self.effects = [effect for grouping in groupings for effect in order_effects(grouping)]
        self.group_count = len(groupings[0].group.labels.levels) if groupings else 0
        self.column_count = sum(len(effect.sd.labels) for effect in self.effects)

    def get_flat_indexes(self, effect: RandomEffect) -> Ints:
        """Return the flat indexes of the members of `effect` in the [column, group] array of
        integrated effects.
        """
        column_offset = sum(
            len(other.sd.labels) for other in self.effects[: self.effects.index(effect)]
        )
        return (column_offset + effect.column) * self.group_count + effect.level

    @abstractmethod
    def sample_effects(self, inputs: Floats, rng: np.random.Generator | None) -> Floats:
        """The effects for each row of kernel inputs; without `rng`, their means."""


class SufficientStatistics(IntegratedEffects):
    """Cross products of the columns X, the integrated effects' columns Z and a first residual r."""

    def __init__(
        self,
        regression: RegressionLikelihood,
        parameters: Parameters,
        integrated: list[RandomEffectGroup],
    ) -> None:
        self._regression = regression
        super().__init__(integrated)
        coefficients = PackedCoefficients()
        skipped = [
            indexed_column
            for effect in self.effects
            for indexed_column in regression.predictor.effects[effect]
        ]
        indexed_columns = coefficients.merge_columns(
            [p for p in regression.predictor.pieces if p not in skipped]
        )
        self._pieces, self.coefficients = centre_columns(
            indexed_columns, coefficients.build_vector(parameters), len(regression.weights)
        )
        self._centring = regression.build_effect_centring(self.effects)

    def build_kernel(self, origin: Floats) -> Kernel:
        regression, coefficient_count, size = self._regression, len(origin), self.column_count
        weights, effect_count = regression.weights, size * self.group_count
        residual = regression.gaussian_response - compute_linear_predictor(
            self._pieces, origin, len(weights)
        )
        indexed_columns = [*self._pieces, IndexedColumn(residual, coefficient_count + effect_count)]
        for effect in self.effects:
            lookup = np.zeros(effect.block.start + len(effect.level), dtype=np.int64)
            lookup[effect.block.positions] = coefficient_count + self.get_flat_indexes(effect)
            column = self.get_flat_indexes(effect)[0] // self.group_count
            midpoint = (self._centring - np.eye(size))[:, column].sum()
            for indexed_column in regression.predictor.effects[effect]:
                values = (
                    indexed_column.get_values(len(weights)) - midpoint
                    if midpoint
                    else indexed_column.values
                )
                indexed_columns.append(
                    IndexedColumn(values, indexed_column.index).remap_indexes(lookup)
                )
        # Position 0 collects the rows that a column skips. Its coefficient is always zero.
        moments = compute_gram_matrix(
            indexed_columns, weights, coefficient_count + effect_count + 1
        )
        effect_moments, with_residual = moments[coefficient_count:-1], moments[[-1]].toarray()[0]
        within = sparse.coo_array(effect_moments[:, coefficient_count:-1])
        self._moments = np.zeros((size, size, self.group_count))
        first, second = (
            np.divmod(within.row, self.group_count or 1),
            within.col // (self.group_count or 1),
        )
        self._moments[first[0], second, first[1]] = within.data
        self._origin, self._cross = origin, _to_csr_arrays(effect_moments[:, :coefficient_count])
        self._sums = with_residual[coefficient_count:-1].reshape(size, self.group_count).copy()
        arguments = GaussianArguments(
            origin=origin,
            total_weight=weights.sum(),
            residual_squares=with_residual[-1],
            gram=_to_csr_arrays(moments[:coefficient_count, :coefficient_count]),
            cross=self._cross,
            scores=with_residual[:coefficient_count].copy(),
            sums=self._sums,
            moments=self._moments,
        )
        return Kernel(evaluate_gaussian_kernel, coefficient_count + 1 + size * size, arguments)

    def sample_effects(self, inputs: Floats, rng: np.random.Generator | None) -> Floats:
        """The integrated effects for each row of kernel inputs; without `rng`, their means."""
        values, vectors = np.linalg.eigh(self._moments.transpose(2, 0, 1))
        roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None]).transpose(1, 2, 0).copy()
        shape = (2, *self._sums.shape)
        out = np.empty((len(inputs), self._sums.size))
        for row, x in zip(out, np.ascontiguousarray(inputs), strict=True):
            noise = rng.standard_normal(shape) if rng else np.zeros(shape)
            row[:] = sample_effects(
                x, self._origin, self._cross, self._sums, self._moments, roots, noise
            ).ravel()
        uncentring = 2 * np.eye(self.column_count) - self._centring
        return (uncentring @ out.reshape(len(out), *self._sums.shape)).reshape(out.shape)


def _to_csr_arrays(matrix: sparse.csr_array) -> CsrMatrix:
    return CsrMatrix(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data.astype(float),
    )
