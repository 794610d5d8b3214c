"""Willingness to pay, and the change in consumer surplus."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.dependencies import find_inputs
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.elasticities import resolve_price_column
from choicec.analysis.queries.substitution import (
    FINITE_DIFFERENCE_STEP,
    compute_utility_slopes,
    iterate_utility_changes,
)
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.data.table import normalize_name
from choicec.compiler.expressions.expression_evaluator import get_source_columns
from choicec.compiler.expressions.symbolic import NumpyInterpreter
from choicec.compiler.likelihoods.response_model import Prediction, Segments
from choicec.compiler.prediction.grouping import Grouping
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Name
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.printing import format_expression

_MAX_WRONG_SIGN_FRACTION = 0.025


def evaluate_willingness_to_pay(context: AnalysisContext, price_column: str | None) -> DrawTable:
    """Divide the marginal utility of each term by that of the price, averaged over purchases."""
    price, posterior = resolve_price_column(context.baseline, price_column), context.posterior
    data = _freeze_market_prices(context.baseline, price)
    projection, spec, shares = Projection(data, posterior), data.spec, data.fitted.shares
    assert shares is not None
    class_count, priced = len(shares.components), _find_priced_rows(data, price)
    offset_columns = _find_offset_columns(data, price)
    slope_iterators = {
        name: _iterate_column_slopes(data, posterior, Name(name=name))
        for name in offset_columns
        if isinstance(data.scope.evaluate_expression(Name(name=name)), np.ndarray)
    }
    slopes = {name: np.zeros((len(posterior), class_count)) for name in slope_iterators}
    money, varies = np.empty((len(posterior), class_count)), False

    def average_by_class(values: Floats, weights: Floats) -> Floats:
        sums, totals = (x.reshape(class_count, -1).sum(axis=1) for x in (values * weights, weights))
        return np.asarray(sums / np.where(totals == 0, 1.0, totals))

    marginal_utilities = _iterate_marginal_utilities(projection, price)
    multipliers = _iterate_term_multipliers(projection)
    for draw, (prediction, segments, scaled_utility) in enumerate(marginal_utilities):
        multiplier = next(multipliers)
        utility = scaled_utility / multiplier
        units = replace(prediction, rate=segments.shares).compute_rates(projection.case)
        units = units * projection.row_weights * priced
        # Simulated consumers are averaged, where each latent class has values of its own.
        units = units if class_count > 1 else units * segments.weights[:, projection.case]
        money[draw] = average_by_class(utility, units)
        varies = varies or not np.allclose(utility[:, priced], money[draw, :, None], 1e-5, 0)
        for name, iterator in slope_iterators.items():
            by_row = next(iterator) / multiplier
            slopes[name][draw] = average_by_class(by_row, units * (by_row != 0))
    parameter_index = {name: index for index, name in enumerate(posterior.names)}
    values: dict[str, Floats] = {}
    for class_index, component in enumerate(shares.components):
        suffix = f" in class{class_index + 1}" * (class_count > 1)
        for term in component.predictor.terms:
            has_price = any(
                get_source_columns(spec, f) & get_source_columns(spec, price)
                for f in term.term.factors
            )
            for name in term.block.names if term.block and not has_price else ():
                coefficient = posterior.values[:, parameter_index[name]]
                values[name + suffix * (not term.class_label)] = coefficient / money[:, class_index]
        for name, draws in slopes.items():
            if draws[:, class_index].any():
                values[name + suffix] = draws[:, class_index] / money[:, class_index]
    notes = _describe_uncertain_sign(money, price) + _describe_frozen_calls(data)
    if varies:
        notes.append(
            f"The marginal utility of `{price.name}` varies between rows. Each value is the term's "
            "population coefficient over the purchase-weighted mean of that utility, and not "
            "the mean of individual ratios."
        )
    if omitted := [name for name in offset_columns if not np.any(slopes.get(name, 0))]:
        notes.append(f"Columns in `offset` that have no slope are omitted: {format_list(omitted)}.")
    draws = np.reshape(list(values.values()), (len(values), len(posterior))).T
    return DrawTable(pd.DataFrame({"term": list(values)}), draws, posterior, notes, use_median=True)


def _iterate_term_multipliers(projection: Projection) -> Iterator[Floats]:
    """For each draw, yield what `scale` and `wtp_space` multiply a term by, as [class, row]."""
    design = projection.data.design
    scalings = [x.scaling for x in design.shares.components if x.scaling] if design.shares else []
    if not scalings:
        yield from np.ones((len(projection.posterior), 1))
        return
    multipliers = [x.build_term_multiplier(design.parameters, design.scope.rows) for x in scalings]
    for _, reported in projection.iterate_parameter_chunks(len(design.index) * len(scalings)):
        evaluate = NumpyInterpreter(design.parameters.expand_draws(reported))
        values = np.stack(list(map(evaluate, multipliers)), axis=1)
        yield from np.where(values == 0, 1.0, values)  # A case with only the outside good has 0.


def _find_offset_columns(data: ScenarioData, price: Name) -> list[str]:
    """Return the table columns that the utility's offsets read, except those behind `price`."""
    spec = data.spec
    offsets = (offset for part in expand_formula_parts(spec) for offset in part.formula.offsets)
    names = dict.fromkeys(name for offset in offsets for name in spec.find_source_columns(offset))
    price_inputs = find_inputs(spec, [price])
    return [
        name
        for name in names
        if name not in spec.params
        and data.rows.has_column(name)
        and normalize_name(name) not in price_inputs
    ]


def _iterate_column_slopes(
    data: ScenarioData, posterior: Posterior, column: Name
) -> Iterator[Floats]:
    """For each draw, yield each row's marginal utility of `column`, by [segment, row].

    A 0/1 column goes from 0 to 1, and any other column takes a forward difference.
    """
    values = data.scope.evaluate_numbers(column)
    observed = values[data.index][np.isfinite(values[data.index])]
    if np.isin(observed, (0, 1)).all():
        step, lower = 1.0, values * 0
    else:
        step, lower = FINITE_DIFFERENCE_STEP**2 * float(np.abs(observed).mean()), values
    low, high = (data.assign_column(column, x, data.inside) for x in (lower, lower + step))
    for difference in iterate_utility_changes(low, high, posterior):
        # A large difference across a small step is a discontinuity, such as `size > 2`.
        yield np.where(
            (step == 1) | (np.abs(difference) < FINITE_DIFFERENCE_STEP), difference / step, 0.0
        )


def _describe_uncertain_sign(money: Floats, price: Name) -> list[str]:
    """Return a note if the marginal utility `money`, by [draw, class], is often not positive."""
    fraction = float((money <= 0).mean(axis=0).max())
    if fraction <= _MAX_WRONG_SIGN_FRACTION:
        return []
    return [
        f"A higher `{price.name}` raises utility in {fraction:.0%} of the draws, so these ratios "
        "are poorly determined."
    ]


def evaluate_surplus_change(
    context: AnalysisContext, scenario: str, price_column: str | None
) -> DrawTable:
    """Divide the change in each case's inclusive value by its marginal utility of the price.

    If that utility has both signs among the cases, the sum of these ratios has no mean, so they
    share one average denominator. A change of price alone is exempt: its ratios are bounded.
    """
    price, posterior = resolve_price_column(context.baseline, price_column), context.posterior
    after = context.get_scenario_data(scenario)
    sides = after.get_comparable_baseline(context.baseline), after
    before, after = (_freeze_market_prices(data, price) for data in sides)
    first, second = Projection(before, posterior), Projection(after, posterior)
    starts = [side.data.design.scope.rows.case_starts for side in (first, second)]
    if len(starts[0]) != len(starts[1]):
        message = "the scenario leaves some cases with nothing on offer, so their loss has no limit"
        raise create_error("bad-value", None, message, "Add an outside good, or remove less.")
    priced, has_mixed_signs = _find_priced_rows(before, price), False
    totals, mean_money = np.zeros((3, len(posterior))), []
    pairs = zip(_iterate_marginal_utilities(first, price), second, strict=True)
    cases, model = Grouping(first.case), second.response_model.demand
    assert model is not None
    for draw, ((old, segments, utility), new) in enumerate(pairs):
        inside_share, money = (cases.sum((segments.shares * x).T).T for x in (priced, utility))
        has_price = inside_share > 0
        money /= np.where(has_price, inside_share, 1)
        volume = 1.0 if old.volume is None or new.volume is None else (old.volume + new.volume) / 2
        weights = first.row_weights[starts[0]] * volume * segments.weights
        average = (weights * money).sum(axis=1) / (weights * has_price).sum(axis=1)
        money = np.where(has_price, money, average[:, None])
        has_mixed_signs |= bool(((money.min(axis=1) <= 0) & (money.max(axis=1) > 0)).any())
        changes = weights * (model.get_segments(new).inclusive_values - segments.inclusive_values)
        with np.errstate(divide="ignore", invalid="ignore"):
            totals[:, draw] = (changes / money).sum(), (changes.T / average).sum(), weights.sum()
        mean_money.append(
            average if old.classes else [np.average(average, weights=weights.sum(axis=1))]
        )
    individual, averaged, total_weight = totals
    is_price_change = (
        after.removed is None
        and after.origin is None
        and after.assigned.keys() <= find_inputs(before.spec, [price])
    )
    notes = _describe_uncertain_sign(np.reshape(mean_money, (len(posterior), -1)), price)
    notes += _describe_frozen_calls(after)
    gain = individual
    if has_mixed_signs and not (is_price_change and np.isfinite(individual).all()):
        gain = averaged
        notes.append(
            f"The marginal utility of `{price.name}` has both signs among the choosers, so its "
            "mean converts utility to money. With `partial(negative)`, each chooser's own is used."
        )
    labels = pd.DataFrame({"quantity": ["total", "for each choice or unit"]})
    draws = np.column_stack([gain, gain / total_weight])
    return DrawTable(labels, draws, posterior, notes, use_median=True)


def _freeze_market_prices(data: ScenarioData, price: Name) -> ScenarioData:
    """Return `data` with each `market_mean` and `market_sum` of `price` held at its baseline.

    Otherwise a relative price would have zero marginal utility, since a uniform price rise leaves
    it unchanged.
    """
    spec, price_inputs = data.spec, find_inputs(data.spec, [price])
    calls = frozenset(
        format_expression(node)
        for statement in [*spec.equations, *filter(None, [spec.scale]), *spec.find_all(st.Let)]
        for node in statement.walk()
        if isinstance(node, Call) and node.function in ("market_mean", "market_sum")
        if find_inputs(spec, [node]) & price_inputs
    )
    return replace(data, frozen_calls=calls) if calls else data


def _describe_frozen_calls(data: ScenarioData) -> list[str]:
    return [f"`{call}` is held at its baseline value." for call in sorted(data.frozen_calls)]


def _find_priced_rows(data: ScenarioData, price: Name) -> Bools:
    return np.asarray((data.inside & (data.scope.evaluate_numbers(price) != 0))[data.index])


def _iterate_marginal_utilities(
    projection: Projection, price: Name
) -> Iterator[tuple[Prediction, Segments, Floats]]:
    """Yield each prediction, its segments, and the utility of money by [segment, row]."""
    data, model = projection.data, projection.response_model.demand
    assert model is not None
    priced = _find_priced_rows(data, price)
    inverse_prices = priced / np.where(priced, data.scope.evaluate_numbers(price)[data.index], 1.0)
    all_slopes = compute_utility_slopes(data, projection.posterior, price)
    for prediction, slopes in zip(projection, all_slopes, strict=True):
        if not slopes.any():
            message = f"`{price.name}` is not in the utility, so money has no marginal utility"
            raise create_error(
                "unknown-column", price, message, "Name the price with `roles { price: column }`."
            )
        yield prediction, model.get_segments(prediction), -slopes * inverse_prices
