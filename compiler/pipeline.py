"""The compiler's driver: binds a checked spec to its table, which gives one `Design` for each fit.

The phases are `prepare_selection` (rows), `build_structure` (parameters, predictors and
likelihoods) and `_build_training_design` (constraints, identification, priors and warnings).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.checks.model_warnings import collect_model_warnings
from choicec.compiler.clustering.cluster_keys import read_written_keys
from choicec.compiler.clustering.sampling_weights import validate_sampling_weights
from choicec.compiler.data.table import Table
from choicec.compiler.design import Design
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.likelihoods.protocols import BindingContext, Equations
from choicec.compiler.likelihoods.registry import bind_likelihood
from choicec.compiler.parameters.constraints import TargetResolver, read_constraints
from choicec.compiler.parameters.default_priors import (
    DefaultPriorBuilder,
)
from choicec.compiler.predictors.consumer_terms import get_agent_table
from choicec.compiler.predictors.linear_predictors import build_predictors
from choicec.compiler.predictors.nest_tree import build_nest_tree
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.predictors.terms import get_coding_version
from choicec.compiler.selection import outcomes
from choicec.compiler.selection.layouts import arrange_rows
from choicec.compiler.selection.required_columns import require_columns
from choicec.compiler.selection.row_selection import RowSelection, select_rows
from choicec.dsl.checks.nests import check_alternatives
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_error, has_errors
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec


def bind_spec(
    spec: Spec,
    table: Table,
    learned: Mapping[str | None, dict[str, Any]] | None = None,
    failures: dict[str, list[Diagnostic]] | None = None,
) -> dict[str | None, Design]:
    """Return the designs by `split by` group; without that statement, one under the key None.

    `learned` is the state of a saved fit, which is reused unchanged. With `failures`, a group that
    fails to bind is recorded there and omitted, unless every group fails.
    """
    learned = learned or {}
    shared_state = LearnedState(dict(next(iter(learned.values()), {})))
    selection = prepare_selection(spec, table, shared_state)
    counts = outcomes.read_counts(selection) if spec.layout else None
    is_available = selection.row_mask & (selection.availability != 0)
    held_out = dict(selection.iterate_split_groups(is_available & selection.holdout_mask))
    designs: dict[str | None, Design] = {}
    unresolved_by_group: list[list[Diagnostic]] = []
    for group, index in selection.iterate_split_groups(is_available & ~selection.holdout_mask):
        if not len(index):
            break
        if learned and group not in learned:
            continue
        state = shared_state if group is None else LearnedState(dict(learned.get(group, {})))
        try:
            design, targets = _build_training_design(
                selection, index, state, counts, group is not None
            )
            state.learned.update(shared_state.learned | state.learned)
            if len(held_out.get(group, ())):
                design = _add_holdout(design, held_out[group], counts)
        except SpecError as failure:
            group_errors = [
                add_group_prefix(diagnostic, group) for diagnostic in failure.diagnostics
            ]
            if failures is None or group is None:
                raise SpecError(group_errors) from None
            failures[group] = group_errors
            continue
        unresolved_by_group.append(
            [d for failure in targets.unresolved_errors for d in failure.diagnostics]
        )
        warnings = design.warnings + selection.warnings + table.warnings
        designs[group] = replace(design, warnings=warnings)
    if failures and not designs:
        raise SpecError(next(iter(failures.values())))
    if not designs:
        error_node = (
            spec.find_first(st.Keep) or spec.find_first(st.Holdout) or spec.find_first(st.Available)
        )
        raise create_error(
            "no-data", error_node, "no rows are left to fit", "Loosen `keep` or `holdout`."
        )
    if table.row_mask is None:  # A saved fit may lack the groups that satisfy these checks.
        _validate_all_groups(spec, selection, unresolved_by_group)
    return designs


def _validate_all_groups(
    spec: Spec, selection: RowSelection, unresolved_by_group: list[list[Diagnostic]]
) -> None:
    """Raise if a target of `prior`, `fix` or `tie`, or `holdout`, matches in no group."""
    unresolved = [
        diagnostic
        for diagnostic in unresolved_by_group[0]
        if all(any(d.span == diagnostic.span for d in group) for group in unresolved_by_group)
    ]
    if unresolved:
        raise SpecError(unresolved)
    if (holdout := spec.find_first(st.Holdout)) and not selection.holdout_mask.any():
        raise create_error("no-data", holdout, "no row is held out", "Check the condition.")


def prepare_selection(
    spec: Spec, table: Table, state: LearnedState, observed: bool = True
) -> RowSelection:
    rows = arrange_rows(spec, table, state)
    label_diagnostics: list[Diagnostic] = []
    if spec.layout and not spec.among and state.learning and table.row_mask is None:
        label_diagnostics = list(check_alternatives(spec, rows.alternatives.levels))
        if has_errors(label_diagnostics):
            raise SpecError(label_diagnostics)
    selection = select_rows(spec, rows, state)
    selection.warnings.extend(label_diagnostics)
    if state.learning:
        require_columns(selection.scope, observed, get_agent_table(selection.scope)["columns"])
    outcomes.validate_unique_rows(selection)
    return selection


def build_structure(
    selection: RowSelection, index: Ints, state: LearnedState, counts: Floats | None, observed: bool
) -> Design:
    """Build the parameters, predictors and likelihoods for the rows `index` of `selection`.

    `observed` is whether the data include the outcome.
    """
    scope, parameters = selection.create_subset_evaluator(index, state), Parameters()
    tree = build_nest_tree(scope, parameters) if scope.spec.layout else None
    predictors = build_predictors(scope, parameters, tree)
    context = BindingContext(
        scope, parameters, predictors, tree, selection, index, counts, observed
    )
    outcome = bind_likelihood(context)
    equations = outcome.build_equations(context) if observed else Equations(outcome, [outcome])
    return Design(
        selection=selection,
        index=index,
        scope=scope,
        parameters=parameters,
        predictors=replace(predictors, groupings=predictors.groupings + equations.groupings),
        outcome=equations.outcome,
        likelihoods=equations.likelihoods,
        controls=equations.controls,
        warnings=equations.warnings,
    )


def _build_training_design(
    selection: RowSelection, index: Ints, state: LearnedState, counts: Floats | None, lenient: bool
) -> tuple[Design, TargetResolver]:
    """With `lenient`, a statement whose target does not exist is recorded in the resolver."""
    design = build_structure(selection, index, state, counts, observed=True)
    targets = TargetResolver(design.parameters, lenient)
    constraints = read_constraints(design.predictors.expression_builder, targets, design.tree)
    design = replace(design, constraints=constraints)
    defaults = DefaultPriorBuilder(design)
    design.outcome.validate_outcomes()
    for likelihood in design.likelihoods:
        likelihood.add_default_priors(defaults)
        likelihood.validate_identification(design)
    assignments = defaults.assign_priors(targets)
    if not design.parameters.blocks:
        equation = design.spec.equations[0]
        raise create_error("no-model", equation, "the model has no parameters", "Add a term.")
    design = replace(
        design,
        assignments=assignments,
        sampling_weight_scale=_read_sampling_weight_scale(design),
        written_cluster_keys=read_written_keys(design.scope),
    )
    return replace(design, warnings=design.warnings + collect_model_warnings(design)), targets


def _read_sampling_weight_scale(design: Design) -> float | None:
    scales = design.selection.sampling_weight_scales
    scale = None if scales is None else float(scales[design.index[0]]) or None
    if scale and get_coding_version(design.scope) > 1:
        validate_sampling_weights(design.scope, design.predictors.groupings)
    return scale


def hold_out_rows(design: Design, holdout_mask: Bools) -> Design:
    """Return `design` bound without the rows in `holdout_mask`, which become its holdout."""
    selection, state = design.selection, LearnedState(dict(design.scope.state.learned))
    counts = outcomes.read_counts(selection) if design.spec.layout else None
    training, _ = _build_training_design(
        selection, design.index[~holdout_mask], state, counts, True
    )
    return _add_holdout(training, design.index[holdout_mask], counts)


def _add_holdout(design: Design, index: Ints, counts: Floats | None) -> Design:
    state = design.scope.state.create_replay_state()
    return replace(design, holdout=build_structure(design.selection, index, state, counts, True))


def add_group_prefix(diagnostic: Diagnostic, group: str | None) -> Diagnostic:
    return (
        diagnostic
        if group is None
        else diagnostic.model_copy(update={"message": f"{group}: {diagnostic.message}"})
    )
