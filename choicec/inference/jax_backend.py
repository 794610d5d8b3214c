"""The PyMC log density, compiled by JAX, for NUTS."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pymc.sampling.jax import get_jaxified_graph
from pytensor.graph.replace import clone_replace

from choicec.compiler.arrays import Floats, split_draws
from choicec.compiler.backends.pymc.model import build_model
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.parameters.graph import ParameterGraph, assign_variable_names
from choicec.inference.preconditioning import Preconditioner, estimate_tuning

_MAX_DENSE_SIZE = 200
_PILOT_DRAWS = {True: 4000, False: 200}
"""Keyed by whether the whitening matrix is dense, and so needs correlations."""


class JaxLogDensity:
    """The PyMC model's log density, in coordinates whitened by draws from the normal
    approximation.
    """

    def __init__(self, preconditioner: Preconditioner) -> None:
        self._preconditioner, design = preconditioner, preconditioner.density.design
        plain = LoweredDesign(design, fast_forms=False)
        self._model = model = build_model(
            plain, estimate_tuning(plain, priors=True), has_data_columns=False
        )
        self._blocks = {
            name: len(block.labels) for block, name in assign_variable_names(design).items()
        }
        self._unreported = [
            draw.name
            for draw in ParameterGraph(design).variables
            if draw.positions is None and draw.name not in self._blocks
        ]
        self.size = sum(draw.size for draw in ParameterGraph(design).variables)
        pilot = self._sample_pilot_draws(_PILOT_DRAWS[self.size <= _MAX_DENSE_SIZE])
        self._shapes = [values.shape[1:] for values in pilot]
        self._origin, self._factor = _compute_moments(_stack_columns(pilot))
        log_density = get_jaxified_graph(model.value_vars, [model.logp()])
        self._gradient = jax.jit(
            jax.value_and_grad(lambda z: log_density(*self._compute_value_variables(z))[0])
        )

    def compute_log_density(self, z: Floats) -> tuple[float, Floats]:
        value, gradient = self._gradient(z)
        return float(value), np.array(gradient, dtype=float)

    def compute_parameters(self, z: Floats) -> tuple[Floats, dict[str, Floats]]:
        """For each row of `z`, return the reported parameters and the variables that they do not
        determine.
        """
        model, block_count = self._model, len(self._blocks)
        named = model.replace_rvs_by_values([model[n] for n in (*self._blocks, *self._unreported)])
        evaluate = get_jaxified_graph(model.value_vars, named)
        outputs = _map_over_draws(
            lambda point: evaluate(*self._compute_value_variables(point)), [z]
        )
        unreported_values = (values.reshape(len(z), -1) for values in outputs[block_count:])
        return _stack_columns(outputs[:block_count]), dict(
            zip(self._unreported, unreported_values, strict=True)
        )

    def _compute_value_variables(self, z: Any) -> list[Any]:
        x = self._origin + (jnp.dot(self._factor, z) if self._factor.ndim > 1 else self._factor * z)
        parts = jnp.split(x, np.cumsum([int(np.prod(shape)) for shape in self._shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _sample_pilot_draws(self, draw_count: int) -> list[Floats]:
        """Return `draw_count` draws of each unconstrained variable from the normal
        approximation.
        """
        preconditioner, model, rng = self._preconditioner, self._model, np.random.default_rng(0)
        noise = rng.standard_normal((draw_count, preconditioner.hessian.dimension))
        points = preconditioner.x + preconditioner.hessian.unwhiten_draws(noise)
        reported = preconditioner.density.compute_parameters(points, rng)
        columns = np.split(reported, np.cumsum(list(self._blocks.values()))[:-1], axis=1)
        natural = dict(zip(self._blocks, columns, strict=True))
        natural |= preconditioner.density.compute_auxiliaries(points, reported)
        inputs = {variable: variable.type() for variable in model.free_RVs}
        unconstrained = [
            transform.forward(variable, *variable.owner.inputs)
            if (transform := model.rvs_to_transforms[variable])
            else variable.copy()
            for variable in inputs
        ]
        forward = get_jaxified_graph(list(inputs.values()), clone_replace(unconstrained, inputs))
        return _map_over_draws(
            forward, [natural[v.name] if v.ndim else natural[v.name][:, 0] for v in inputs]
        )


def _map_over_draws(function: Callable[..., Any], arguments: Sequence[Floats]) -> list[Floats]:
    batched = jax.jit(jax.vmap(function))
    parts = split_draws(len(arguments[0]), sum(values[0].size for values in arguments))
    batches = [batched(*(values[part] for values in arguments)) for part in parts]
    return [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]


def _stack_columns(variables: Sequence[Floats]) -> Floats:
    return np.hstack([values.reshape(len(values), -1) for values in variables])


def _compute_moments(draws: Floats) -> tuple[Floats, Floats]:
    """The mean, and a square root of the covariance or of its diagonal."""
    # A draw that rounds to its bound has no unconstrained value.
    draws = np.where(np.isfinite(draws), draws, np.nan)
    mean, sd = np.nan_to_num(np.nanmean(draws, axis=0)), np.nanstd(draws, axis=0)
    sd = np.where(sd > 0, sd, 1.0)
    if len(sd) > _MAX_DENSE_SIZE:
        return mean, sd
    scores = np.nan_to_num((draws - mean) / sd)
    correlation = scores.T @ scores / len(scores) + 1e-10 * np.eye(len(sd))
    return mean, sd[:, None] * np.linalg.cholesky(correlation)
