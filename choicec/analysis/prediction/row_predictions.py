"""Predictions row by row, and predictive draws."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from choicec.analysis.estimates import DrawAccumulator
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.values import to_labels
from choicec.compiler.likelihoods.response_model import Prediction
from choicec.compiler.prediction.inverse_transform import require_invertible
from choicec.compiler.prediction.noise import Noise
from choicec.compiler.prediction.series_keys import find_key_columns
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name

_PREDICTIVE_CELLS = 20_000_000
_MIN_PREDICTIVE_DRAWS = 200
_CELLS_PER_PART = 2_000_000
_MAX_PARTS = 9


def predict_rows(data: ScenarioData, posterior: Posterior) -> pd.DataFrame:
    """Return predictions and intervals for each row of `data`.

    An unavailable alternative has probability 0.
    """
    projection, summariser = _project_means(data, posterior), posterior.summariser
    response_model, width = projection.response_model, len(data.index)
    has_units = data.spec.kind == "sales" and data.volumes is not None
    accumulators: dict[str, DrawAccumulator] = {}
    for prediction in projection:
        units = {"units": _compute_units(projection, prediction)} if has_units else {}
        prices = {} if prediction.price is None else {"price": prediction.price}
        for name, values in (response_model.get_statistics(prediction) | units | prices).items():
            if name not in accumulators:
                accumulators[name] = DrawAccumulator(summariser, len(posterior), width)
            accumulators[name].add(values)
    columns: dict[str, Floats] = {}
    for name in list(accumulators):
        columns |= accumulators.pop(name).build_columns(name, f"{name}_" * bool(columns))
    if (has_units and not data.pricing) or response_model.demand is None:
        columns["predictive_lower"], columns["predictive_upper"] = _compute_predictive_interval(
            data, posterior
        )
    output_rows = _get_output_rows(data)
    table = build_row_labels(data, output_rows)
    if response_model.demand is None:
        table = table.assign(**_read_key_columns(data, output_rows))
        table.attrs["quantity"] = response_model.transform.name
    return table.assign(
        **{name: _scatter_to_all_rows(data, x)[output_rows] for name, x in columns.items()}
    )


def iterate_row_draws(
    data: ScenarioData, posterior: Posterior, noise: bool
) -> tuple[pd.DataFrame, Iterator[Floats]]:
    """Return the labels of the rows of `data`, and each draw's means or probabilities; with
    `noise`, its posterior predictive outcomes.
    """
    projection, output_rows = _project_means(data, posterior), _get_output_rows(data)
    rows = sample_replicates(projection) if noise else (x.rate for x in projection)
    labels = build_row_labels(data, output_rows).reset_index()
    return labels, (_scatter_to_all_rows(data, x)[output_rows] for x in rows)


def sample_replicates(projection: Projection, is_joint: bool = True) -> Iterator[Floats]:
    """Yield an outcome for each row and draw, around the model's means.

    Without `is_joint`, shocks that rows share are drawn for each row, so sums are too narrow.
    """
    data, posterior = projection.data, projection.posterior
    if data.volumes is None:
        message = "the data do not say how many units each market sells"
        hint = "Include the sales column, or the market's size."
        raise create_error("unknown-column", None, message, hint)
    if projection.keep_shocks:
        projection = Projection(data, posterior, keep_shocks=False)
    response_model, trajectory = projection.response_model, projection.trajectory
    conditioning = projection.conditioning
    noise = Noise(data.design.scope, conditioning, is_joint) if conditioning.is_calibrated else None
    rng = posterior.create_noise_generator()
    volumes = np.nan_to_num(projection.volumes)
    unknown_rows = np.flatnonzero(np.isnan(projection.volumes)[projection.case])

    def draw_outcomes(prediction: Prediction) -> Floats:
        outcomes = (
            response_model.sample_calibrated_outcome(prediction, volumes, rng, noise)
            if noise
            else response_model.sample_outcome(prediction, volumes, rng)
        )
        outcomes[unknown_rows] = np.nan
        return outcomes

    def draw_dynamic() -> Iterator[Floats]:
        assert trajectory is not None
        for static, paths in projection.simulate_chunks():
            outcomes = trajectory.propagate_draws(
                static, paths, np.array(list(map(draw_outcomes, paths)))
            )
            yield from response_model.restrict_to_support(outcomes, rng)

    draws = draw_dynamic() if trajectory else map(draw_outcomes, projection)
    return map(response_model.transform.invert_left_side, draws)


def _compute_predictive_interval(data: ScenarioData, posterior: Posterior) -> tuple[Floats, Floats]:
    """Return each row's equal-tailed interval. The shortest of a few hundred draws under-covers."""
    row_count, summariser = len(data.index), posterior.summariser
    thinned = posterior.thin_draws(max(_MIN_PREDICTIVE_DRAWS, _PREDICTIVE_CELLS // row_count))
    outcomes = np.empty((row_count, len(thinned)))
    # The parts depend only on the data, so the number of cores changes nothing.
    part_count = min(1 + outcomes.size // _CELLS_PER_PART, _MAX_PARTS, len(thinned))
    parts = np.array_split(np.arange(len(thinned)), part_count)

    def sample_part(index: int) -> None:
        part = replace(thinned, values=thinned.values[parts[index]], seed=thinned.seed + index)
        replicates = sample_replicates(Projection(data, part, keep_shocks=False), is_joint=False)
        for draw, values in zip(parts[index], replicates, strict=True):
            outcomes[:, draw] = values

    run_parallel_tasks(sample_part, range(part_count))
    outcomes.sort(axis=1)
    # A new outcome is below the k-th smallest of n draws with probability k / (n + 1).
    rank = max(round((1 - summariser.mass) / 2 * (len(thinned) + 1)), 1)
    return outcomes[:, rank - 1].copy(), outcomes[:, -rank].copy()


def _project_means(data: ScenarioData, posterior: Posterior) -> Projection:
    require_invertible(data.spec, posterior.get_residuals(data.fitted).model.transform)
    return Projection(data, posterior, keep_shocks=False)


def _read_key_columns(data: ScenarioData, output_rows: Ints) -> dict[str, Array]:
    """Return the columns that the spec names as a regression's series or periods."""
    columns = {}
    for name, is_id in find_key_columns(data.fitted).items():
        with suppress(SpecError):  # New data may lack a column that the formula does not read.
            columns[name] = to_labels(
                data.scope.evaluate_expression(Name(name=name), is_id)
            ).to_texts()[output_rows]
    return columns


def _compute_units(projection: Projection, prediction: Prediction) -> Floats:
    return projection.compute_rates(prediction) * projection.volumes[projection.case]


def _scatter_to_all_rows(data: ScenarioData, values: Floats) -> Floats:
    full = np.zeros(len(data.rows))
    full[data.index] = values
    return full


def get_source_rows(data: ScenarioData, rows: Ints | None = None) -> Ints:
    """Return the input table's row index for `rows`, or for those of `predict_rows`."""
    source = data.rows.source[_get_output_rows(data) if rows is None else rows]
    return source if data.table_rows is None else data.table_rows.take(source, mode="clip")


def _get_output_rows(data: ScenarioData) -> Ints:
    """Return the selected rows of `data` in input order, without the outside good that
    `market_size` adds.
    """
    rows = np.flatnonzero(
        data.row_mask & (data.inside if data.spec.find_first(st.MarketSize) else True)
    )
    return rows[np.argsort(data.rows.source[rows], kind="stable")]


def build_row_labels(data: ScenarioData, output_rows: Ints) -> pd.DataFrame:
    rows, origin = data.rows, data.rows.table.origin
    source = rows.source[output_rows]
    columns: dict[str, Array] = {name: key.to_texts()[source] for name, key in rows.keys.items()}
    if rows.alternative:
        columns["alternative"] = rows.products.to_texts()[output_rows]
    index = pd.Index(origin.row_names)[source]
    return pd.DataFrame(columns, index=index if any(index.names) else index.rename(origin.noun))
