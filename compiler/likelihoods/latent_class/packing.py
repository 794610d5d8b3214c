"""Packs a latent class likelihood for its kernel."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.latent_class.kernel import (
    LatentClassArguments,
    evaluate_latent_class_kernel,
)
from choicec.compiler.likelihoods.nested_logit.packing import PackedNestedLogit
from choicec.compiler.runtime.jit import TABLE_HEADER_SIZE, Kernel, build_kernel_list
from choicec.compiler.runtime.kernel_arguments import count_words

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.latent_class.classes import LatentClasses


def pack_latent_classes(
    classes: LatentClasses, person: Ints, packs: list[PackedNestedLogit]
) -> tuple[Symbolic, Kernel]:
    """Return the inputs and the kernel of the mixture of `packs`, which has one for each class.

    `person` is by case of the packs.
    """
    kernels = [pack.build_partition_kernel(slice(None)) for pack in packs]
    inputs = symbolic.concatenate_vectors([*(pack.inputs for pack in packs), *classes.log_odds])
    lane_persons, person_count = (
        packs[0].lanes.to_blocks([person], np.int64),
        classes.log_odds[0].size,
    )
    return inputs, build_mixture_kernel(
        kernels, person_count, lane_persons.ravel(), packs[0].weights, "weights"
    )


def build_mixture_kernel(
    kernels: list[Kernel], person_count: int, person: Ints, weights: Floats, weights_field: str
) -> Kernel:
    """Return the mixture of `kernels`, whose arguments have the matrices `pointwise` and
    `weights_field`. `person` and `weights` are by element of those.
    """
    declaration, fields = type(kernels[0].arguments), (None, weights_field, "pointwise")
    input_starts = np.cumsum([0, *(kernel.size for kernel in kernels)])
    arguments = LatentClassArguments(
        class_kernels=build_kernel_list(kernels),
        input_starts=input_starts,
        person=person,
        weights=weights,
        table_layout=TABLE_HEADER_SIZE + np.array([count_words(declaration, x) for x in fields]),
    )
    size = int(input_starts[-1]) + len(kernels) * person_count
    return Kernel(evaluate_latent_class_kernel, size, arguments, kernels)
