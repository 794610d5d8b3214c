"""The parameter draws that queries use, with cached residuals."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from choicec.analysis.estimates import Summariser
from choicec.compiler.arrays import Floats
from choicec.compiler.design import Design
from choicec.compiler.prediction.residuals import FittedResiduals, PointEstimate
from choicec.dsl.diagnostics import create_error
from choicec.inference.driver import thin_draws
from choicec.inference.parameter_mapping import ParameterMapper
from choicec.inference.results import POINT_METHODS, Clustering, Result
from choicec.storage.fit_context import FittedModel

_CELL_BUDGET = 100_000_000
_MIN_DRAWS = 400
_MAX_DISPERSION_RATIO = 30.0


@dataclass(frozen=True)
class Posterior:
    names: list[str]
    values: Floats
    seed: int
    summariser: Summariser
    estimate: Floats | None = None
    """The fit's point estimate. Without it, means and noise are the family's own."""
    clustering: Clustering = field(default_factory=Clustering)
    _residuals: dict[int, FittedResiduals] = field(default_factory=dict, repr=False)
    """By the id of the fitted design. Copies made by `replace` share the cache."""

    @classmethod
    def from_fit(cls, fitted: FittedModel, draw_count: int | None = None) -> Posterior:
        """Take `draw_count` evenly spaced draws of `fitted`; by default all, unless the data are
        large.
        """
        # Group effects have no one best value to plug in, so those models average over draws.
        result, is_mle = (
            fitted.result,
            fitted.result.method in POINT_METHODS and not fitted.design.predictors.groupings,
        )
        if draw_count is not None and draw_count < 2:
            raise create_error(
                "bad-option", None, f"`draws` cannot be {draw_count}", "Give 2 or more."
            )
        values = thin_draws(
            result.flat_draws,
            draw_count or max(_MIN_DRAWS, _CELL_BUDGET // len(fitted.design.index)),
        )
        values = np.vstack([result.table["estimate"], values]) if is_mle else values
        return cls(
            result.names,
            _bound_dispersions(result, values),
            result.settings.seed or 0,
            Summariser(result.settings.interval, is_mle),
            result.table["estimate"],
            result.clustering,
        )

    def __len__(self) -> int:
        return len(self.values)

    def thin_draws(self, max_draws: int) -> Posterior:
        return replace(self, values=thin_draws(self.values, max_draws))

    def create_noise_generator(self) -> np.random.Generator:
        """`split by` groups share a seed, so their estimates select independent streams."""
        leading = () if self.estimate is None else self.estimate[:4]
        stream = zlib.crc32(" ".join(f"{value:.3g}" for value in leading).encode())
        return np.random.default_rng([self.seed, 1, stream])

    def get_residuals(self, fitted: Design) -> FittedResiduals:
        if id(fitted) not in self._residuals:
            estimate = PointEstimate(
                self.values[0] if self.estimate is None else self.estimate,
                ParameterMapper(fitted, self.names, 0),
                self.clustering.keys,
                self.clustering.time_key,
            )
            self._residuals[id(fitted)] = fitted.build_response_model().build_residuals(estimate)
        return self._residuals[id(fitted)]


def _bound_dispersions(result: Result, values: Floats) -> Floats:
    """Keep each dispersion parameter's draws near its maximum likelihood estimate.

    At a limit such as the Poisson's, the likelihood is flat in the parameter's log, so the normal
    approximation draws zero and infinity, which the data rule out.
    """
    if result.method != "mle":
        return values
    roles = np.array([variable.role for variable in result.variables for _ in variable.names])
    columns = np.flatnonzero(roles == "dispersion")
    estimate, values = result.table["estimate"][columns], values.copy()
    bounds = estimate / _MAX_DISPERSION_RATIO, estimate * _MAX_DISPERSION_RATIO
    values[:, columns] = np.clip(values[:, columns], *bounds)
    return values
