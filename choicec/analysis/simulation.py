"""Data from a spec and known parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.table import Table
from choicec.compiler.design import Design
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.parameters.constraints import TargetResolver, read_constraints
from choicec.compiler.pipeline import build_structure, prepare_selection
from choicec.compiler.selection import outcomes
from choicec.compiler.selection.layouts import arrange_rows, validate_design_size
from choicec.compiler.selection.row_selection import RowSelection
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formula_parts import FormulaPart, expand_formula_parts, format_column_name
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import UNFILTERED_FUNCTIONS
from choicec.inference.parameter_mapping import build_parameter_vector

_DEFAULT_SYNTHETIC_ROW_COUNT = 1000


def simulate_data(
    spec: Spec,
    parameter_values: Mapping[str, float],
    data: object,
    rows: int | None,
    seed: int | None,
) -> pd.DataFrame:
    """Return the selected rows of `data` with an outcome drawn at `parameter_values`.

    If `rows` is given, that many cases are resampled first.
    """
    rng = np.random.default_rng(seed)
    if rows is not None and rows < 1:
        raise create_error(
            "bad-option", None, f"`rows` cannot be {rows}", "Give a positive number."
        )
    if data is None and not spec.find_first(st.Data):
        data, rows = _generate_synthetic_data(spec, rows or _DEFAULT_SYNTHETIC_ROW_COUNT, rng), None
    table, parameter_values = (
        read_table(spec, data),
        _filter_main_equation_parameters(spec, parameter_values),
    )
    frame = table.to_frame()
    if rows is not None:
        frame = _resample_cases(spec, table, frame, rows, rng)
        table = read_table(spec, frame)
    selection = prepare_selection(spec, table, LearnedState(), observed=False)
    all_rows, simulated = selection.scope.rows, dict[str, Array]()
    for _, index in selection.iterate_split_groups(
        selection.row_mask & (selection.availability != 0)
    ):
        if not len(index):
            raise create_error(
                "no-data", spec.find_first(st.Keep), "no rows are left", "Loosen `keep`."
            )
        design = build_structure(selection, index, LearnedState(), None, observed=False)
        targets, tree = (
            TargetResolver(design.parameters, lenient=True),
            design.shares.tree if design.shares else None,
        )
        constraints = read_constraints(design.predictors.expression_builder, targets, tree)
        design = replace(design, constraints=constraints)
        response_model = design.build_response_model()
        prediction = next(
            response_model.predict_mean(
                build_parameter_vector(design, parameter_values, int(rng.integers(2**31)))
            )
        )
        if not np.isfinite(prediction.rate).all():
            where = design.scope.rows.describe_rows(~np.isfinite(prediction.rate))
            message = f"the prediction overflows in {where}"
            raise create_error("not-finite", None, message, "Give smaller parameters.")
        volumes = _get_case_volumes(selection, design, index)
        for name, values in response_model.simulate_columns(prediction, volumes, rng).items():
            simulated.setdefault(name, np.zeros(len(all_rows), values.dtype))[index] = values
    in_table = (
        np.ones(len(all_rows), dtype=bool)
        if all_rows.inside is None or not spec.find_first(st.MarketSize)
        else all_rows.inside
    )
    is_kept = np.isin(np.arange(len(frame)), all_rows.source[selection.row_mask])
    # Rows that are not kept must stay if others read them, though they get no outcome.
    keeps_all_rows = bool(spec.functions & UNFILTERED_FUNCTIONS)
    for name, values in simulated.items():
        column, outcome = np.zeros(len(frame), values.dtype), table.find_column(name) or name
        if spec.among:
            column[all_rows.source[values > 0]] = all_rows.alternatives.codes[values > 0]
        else:
            column[all_rows.source[in_table]] = values[in_table]
        frame[outcome] = _format_outcome_column(spec, column)
        if keeps_all_rows:
            frame[outcome] = frame[outcome].where(is_kept)
    return frame if keeps_all_rows else frame[is_kept].reset_index(drop=True)


def _filter_main_equation_parameters(
    spec: Spec, parameter_values: Mapping[str, float]
) -> Mapping[str, float]:
    """Return `parameter_values` without the first-stage and market parameters, which simulation
    does not use.
    """
    if spec.kind != "sales" and not spec.find_first(st.Instrument):
        return parameter_values
    stages = (
        f"{format_term_name(instrument.target)}:" for instrument in spec.find_all(st.Instrument)
    )
    excluded_prefixes = ("market:intercept", "residual(", "within(", "first_stage(", *stages)
    return {
        name: value
        for name, value in parameter_values.items()
        if not name.startswith(excluded_prefixes)
    }


def _format_outcome_column(spec: Spec, column: Floats) -> Array:
    choice = spec.find_first(st.Choice)
    if choice and choice.among:
        return np.take([(a.code or a.label).text for a in choice.among], column.astype(int))
    return (
        column.astype(np.int64)
        if column.dtype == float and (column % 1 == 0).all() and np.abs(column).max() < 1e18
        else column
    )


def _get_case_volumes(selection: RowSelection, design: Design, index: Array) -> Floats:
    shares, sales = design.shares, design.spec.find_first(st.Sales)
    if shares and shares.sizes is not None:
        return shares.sizes
    if shares is None or sales is None or shares.total:
        return np.ones(design.scope.rows.case_count)
    if not selection.scope.has_variable(sales.outcome.name):
        message = "the total units of each market are not specified"
        hint = f"Add `market_size` or `total`, or a column `{sales.outcome.name}` with the totals."
        raise create_error("unknown-column", sales.outcome, message, hint)
    return np.bincount(shares.rows.case, outcomes.read_counts(selection)[index]).astype(float)


def _resample_cases(
    spec: Spec, table: Table, frame: pd.DataFrame, case_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    layout, rows = spec.layout, arrange_rows(spec, table, LearnedState())
    validate_design_size(case_count * frame.size // rows.case_count)
    sampled_cases = rng.integers(rows.case_count, size=case_count)
    if layout is None or not layout.per:
        return frame.iloc[sampled_cases].reset_index(drop=True)
    members = [np.unique(part) for part in np.split(rows.source, rows.case_starts[1:])]
    resampled = frame.iloc[np.concatenate([members[case] for case in sampled_cases])].reset_index(
        drop=True
    )
    # The last key is renumbered, so that a case drawn twice becomes two cases.
    key = layout.per[-1].name
    resampled[table.find_column(key) or key] = np.repeat(
        np.arange(case_count) + 1, [len(members[case]) for case in sampled_cases]
    )
    return resampled


def _generate_synthetic_data(spec: Spec, row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `row_count` rows of Uniform(0.5, 1.5) values for every column that the formulas
    read.
    """
    parts = expand_formula_parts(spec)
    if spec.scale:
        parts.append(FormulaPart(expand_formula(spec.scale.parts[0]), "chooser", None))
    grouped = spec.find_first(st.Pool) or any(part.formula.groups for part in parts)
    if grouped or (spec.layout and not spec.among):
        message = "with groups or long data, simulation needs a table that lays out the rows"
        raise create_error("no-data", None, message, 'Add `data "file.csv"`, or pass `--data`.')
    columns: dict[str, None] = {}
    for part in parts:
        factors = [factor for term in part.formula.terms for factor in term.factors]
        nodes = (*factors, *part.formula.offsets)
        for name in (name for node in nodes for name in spec.find_source_columns(node)):
            if name not in spec.params and name != "alternative":
                is_attribute = spec.among and (
                    name in part.attributes or (part.kind != "chooser" and not part.owner)
                )
                labels = spec.among if is_attribute else []
                columns |= dict.fromkeys(
                    [format_column_name(spec.pattern, name, a) for a in labels] or [name]
                )
    validate_design_size(row_count * max(len(columns), 1))
    return pd.DataFrame(
        {name: rng.uniform(0.5, 1.5, row_count).round(3) for name in columns},
        index=range(row_count),
    )
