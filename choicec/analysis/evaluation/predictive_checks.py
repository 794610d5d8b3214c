"""Prior and posterior predictive checks."""

from dataclasses import replace

import numpy as np
import pandas as pd

from choicec.analysis.estimates import Summariser
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.prediction.row_predictions import sample_replicates
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.compiler.design import Design
from choicec.inference.sampling.nuts import sample_prior

_REPLICATE_COUNT = 200
_QUANTILE_LEVELS = np.linspace(0.01, 0.99, 99)


def draw_prior_parameters(design: Design, mass: float, seed: int) -> Posterior:
    return Posterior(
        design.parameters.names,
        sample_prior(design, _REPLICATE_COUNT, seed),
        seed,
        Summariser(mass, False),
    )


def get_observed_outcomes(design: Design) -> Floats:
    model = design.build_response_model()
    return model.transform.invert_left_side(model.observed)


def compute_predictive_check(design: Design, posterior: Posterior) -> dict[str, pd.DataFrame]:
    """Return tables of observed and replicated `shares` by alternative and `quantiles` of the
    outcome, for those that `design` defines.
    """
    summariser, rows = Summariser(posterior.summariser.mass, False), design.scope.rows
    # The check is of the model as written, so its noise is not calibrated to the residuals.
    values = posterior.summariser.get_random_draws(posterior.values)
    draws = replace(posterior, values=values, estimate=None).thin_draws(_REPLICATE_COUNT)
    inside = slice(None) if rows.inside is None else rows.inside

    def compute_statistics(outcome: Floats) -> dict[str, Floats]:
        result = (
            {}
            if design.spec.kind == "choice"
            else {"quantiles": np.quantile(outcome[inside], _QUANTILE_LEVELS)}
        )
        if rows.alternative:
            units = np.bincount(
                rows.alternative.codes, outcome * design.scope.weights, len(rows.alternative.levels)
            )
            result["shares"] = units / max(units.sum(), 1e-300)
        return result

    with np.errstate(all="ignore"):
        replicated = list(
            map(
                compute_statistics,
                sample_replicates(
                    Projection(ScenarioData.from_design(design), draws, keep_shocks=False)
                ),
            )
        )
    tables = {}
    for name, actual in compute_statistics(get_observed_outcomes(design)).items():
        values = np.array([replicate[name] for replicate in replicated])
        index = pd.Index(
            _QUANTILE_LEVELS if name == "quantiles" else list(rows.alternatives.levels)
        )
        columns = summariser.build_columns(values) | {"estimate": np.median(values, axis=0)}
        tables[name] = pd.DataFrame({"observed": actual, **columns}, index)
    return tables
