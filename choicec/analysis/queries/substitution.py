"""Closed-form substitution patterns of a demand model: all pairs of alternatives in one pass for
each draw.

They require each utility to read only its own row. Other models evaluate one scenario for each
alternative; tests assert that the two methods agree.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import tee

import numpy as np

from choicec.analysis.dependencies import find_inputs
from choicec.analysis.prediction.dynamics import LagRecursion, needs_simulation
from choicec.analysis.prediction.lagged_terms import find_outcome_lags
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions.expression_evaluator import FrozenConditions, get_source_columns
from choicec.compiler.expressions.window_functions import find_lag_calls, find_lag_sources
from choicec.compiler.likelihoods.response_model import Substitution
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Chain, Name
from choicec.dsl.ir.printing import COMPARATORS, format_expression
from choicec.dsl.registry.functions import FUNCTIONS, RIVAL_FUNCTIONS

_WINDOW_FUNCTIONS = ("lag", *RIVAL_FUNCTIONS, "market_mean", "market_sum")
FINITE_DIFFERENCE_STEP = 1e-4
"""The relative change in a column from which derivatives are taken."""


def is_separable(data: ScenarioData, allow_lags: bool = False) -> bool:
    """Whether a change in one row's columns leaves the other rows' predictors as they are.

    With `allow_lags`, it may reach later rows of the same alternative.
    """
    spec, total = data.spec, data.spec.total
    statements = [
        *spec.equations,
        *spec.find_all(st.Let),
        *spec.find_all(st.Available),
        *filter(None, [total, spec.scale]),
    ]
    calls = (
        node.function
        for statement in statements
        for node in statement.walk()
        if isinstance(node, Call)
    )
    exempt = {"baseline", "lag"} if allow_lags and _has_own_lags(data) else {"baseline"}
    has_window_function = any(
        name == "cross" or (FUNCTIONS[name].kind == "across" and name not in exempt)
        for name in calls
    )
    demand = data.fitted.build_response_model().demand
    is_grid = data.rows.alternative is None or (
        data.rows.renamed is None
        and len(data.rows.alternatives.drop_unused_levels().levels) * data.rows.case_count
        < 50 * len(data.rows)
    )
    return is_grid and not has_window_function and (demand is None or demand.has_closed_form)


def is_row_wise(data: ScenarioData, column: Name | None) -> bool:
    """Whether a change in one row's `column` leaves the other rows' utilities as they are.

    With None, the change is the row's removal.
    """
    spec = data.spec
    roots = [*spec.find_all(st.Equation), *spec.find_all(st.Available)]
    nodes = (x for root in roots for x in spec.walk_definitions(root))
    calls = [x for x in nodes if isinstance(x, Call) and x.function in _WINDOW_FUNCTIONS]
    if find_outcome_lags(spec):
        return False
    if column is None:
        return all(call.function == "lag" for call in calls)
    return not find_inputs(spec, calls) & find_inputs(spec, [column])


def is_volume_input(data: ScenarioData, column: Name) -> bool:
    spec = data.spec
    others = [
        *(spec.total.parts if spec.total else ()),
        *(size.value for size in spec.find_all(st.MarketSize)),
    ]
    return any(
        get_source_columns(spec, column) & get_source_columns(spec, other) for other in others
    )


def _has_own_lags(data: ScenarioData) -> bool:
    """Whether each `lag` is in the utility, and reads known values of its row's own alternative."""
    spec, codes = data.spec, data.rows.alternatives.codes
    others = [*spec.find_all(st.Available), *filter(None, [spec.total, spec.scale])]
    if find_lag_calls(spec, others) or needs_simulation(data):
        return False
    sources = (find_lag_sources(data.scope, x)[1] for x in find_lag_calls(spec, spec.equations))
    return all(((codes[rows] == codes) | (rows < 0))[data.inside].all() for rows in sources)


def perturb_column(
    data: ScenarioData, column: Name, weights: np.ndarray
) -> tuple[ScenarioData, ScenarioData]:
    """Return `data` with `column` increased, and decreased, by equal steps in its log, times each
    row's entry in `weights`.

    Comparisons such as `price < regular` keep their values, since a row on the threshold would
    otherwise add the discontinuity divided by the step to a derivative.
    """
    spec, inputs = data.spec, find_inputs(data.spec, [column])
    texts = frozenset(
        format_expression(node)
        for statement in [*spec.find_all(st.Equation), *spec.find_all(st.Let)]
        for node in statement.walk()
        if isinstance(node, Chain) and node.operators[0] in (*COMPARATORS, "in")
        if find_inputs(spec, [node]) & inputs
    )
    # Availability cannot exceed 1, so its column takes a backward difference.
    is_capped = any(find_inputs(spec, [x]) == inputs for x in spec.find_all(st.Available))
    steps = (
        (0.0, -2 * FINITE_DIFFERENCE_STEP)
        if is_capped
        else (FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP)
    )
    up, down = (data.scale_column(column, np.exp(step * weights)) for step in steps)
    if not texts:
        return up, down
    frozen = FrozenConditions(texts, data.selection, np.arange(len(data.rows)))
    return replace(up, frozen_conditions=frozen), replace(down, frozen_conditions=frozen)


def iterate_utility_changes(
    before: ScenarioData,
    after: ScenarioData,
    posterior: Posterior,
    rows: Ints | slice = slice(None),
) -> Iterator[Floats]:
    """Yield each draw's utilities in `after` less those in `before`, by [segment, row]."""
    base, model = (x.design.build_response_model().demand for x in (before, after))
    assert base is not None and model is not None
    sides = (Projection(x, posterior).iterate_parameter_chunks(0) for x in (after, before))
    for (_, reported), (_, base_reported) in zip(*sides, strict=True):
        yield from model.compute_utility_changes(base, reported, base_reported, rows)


def compute_utility_slopes(
    data: ScenarioData, posterior: Posterior, column: Name, rows: Ints | slice = slice(None)
) -> Iterator[Floats]:
    """Yield each draw's derivatives of utility in the log of `column`, by [segment, row]."""
    up, down = perturb_column(data, column, data.inside)
    changes = iterate_utility_changes(down, up, posterior, rows)
    return (change / (2 * FINITE_DIFFERENCE_STEP) for change in changes)


def iterate_price_jacobians(
    projection: Projection, substitution: Substitution, column: Name
) -> Iterator[tuple[Floats, Floats]]:
    """For each draw, yield the units and their long-run derivatives in the log of `column`."""
    data, slopes = (
        projection.data,
        compute_utility_slopes(projection.data, projection.posterior, column),
    )
    if data.frozen_lags or not find_outcome_lags(data.spec):
        return map(substitution.compute_price_jacobian, projection, slopes, strict=True)
    predictions, copies = tee(projection)
    recursion = LagRecursion(data, projection.response_model.transform.name)
    feedback = recursion.iterate_feedback(x.parameters for x in copies)
    return map(substitution.compute_price_jacobian, predictions, slopes, feedback, strict=True)
