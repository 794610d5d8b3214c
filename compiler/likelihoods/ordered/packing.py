"""Packs an ordered likelihood for its kernel."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.case_ordering import CaseOrdering
from choicec.compiler.likelihoods.ordered.kernel import (
    UNBOUNDED,
    OrderedArguments,
    evaluate_ordered_kernel,
)
from choicec.compiler.likelihoods.packing import LaneLayout, PredictorPacker, build_single_slot_grid
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.linear_predictor import PackedPredictor
from choicec.compiler.runtime.thread_pool import build_partitioned_kernel

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.ordered.likelihood import OrderedLikelihood


@dataclass(frozen=True)
class PackedOrdered:
    inputs: Symbolic
    lanes: LaneLayout
    arguments: OrderedArguments

    @property
    def predictor(self) -> PackedPredictor:
        return self.arguments.predictor

    def build_kernel(self, pointwise: Floats | None = None) -> Kernel:
        def build_partition(blocks: slice) -> Kernel:
            arguments = self.arguments._replace(
                predictor=self.predictor.select_blocks(blocks),
                codes=self.arguments.codes[blocks],
                weights=self.arguments.weights[blocks],
                pointwise=np.empty((0, 0)) if pointwise is None else pointwise[blocks],
            )
            return Kernel(evaluate_ordered_kernel, self.inputs.size, arguments)

        work = self.lanes.case_count * (4 + len(self.predictor.entries) // 8)
        return build_partitioned_kernel(
            build_partition, self.lanes.block_count, work, self.inputs.size
        )

    def reorder_cases(self, ordering: CaseOrdering) -> PackedOrdered:
        arguments = self.arguments._replace(
            predictor=ordering.reorder_predictor(self.predictor),
            codes=ordering.reorder_blocks(self.arguments.codes[:, None])[:, 0],
            weights=ordering.reorder_weights(self.arguments.weights),
        )
        return PackedOrdered(self.inputs, ordering.lanes, arguments)


def pack_ordered(likelihood: OrderedLikelihood, parameters: Parameters) -> PackedOrdered:
    row_count = len(likelihood.weights)
    lanes = LaneLayout.from_case_count(row_count, 1)
    packer = PredictorPacker(lanes)
    packer.add_columns(likelihood.predictor.pieces, build_single_slot_grid(row_count), [[0]])
    cutpoints = symbolic.lookup_parameters(likelihood.cutpoints.positions)
    coefficients = packer.coefficients.build_vector(parameters)
    inputs = symbolic.concatenate_vectors([coefficients, -UNBOUNDED, cutpoints, UNBOUNDED])
    arguments = OrderedArguments(
        predictor=packer.build_predictor(),
        codes=lanes.to_blocks([likelihood.codes], np.int64)[:, 0],
        weights=lanes.to_blocks([likelihood.weights], pad=False)[:, 0],
        level_count=len(likelihood.levels),
        is_probit={"logit": False, "probit": True}[likelihood.link],
        pointwise=np.empty((0, 0)),
    )
    return PackedOrdered(inputs, lanes, arguments)
