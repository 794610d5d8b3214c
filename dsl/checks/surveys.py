"""Checks on `rank`, `best_worst`, `family ordered`, and choices among unlabelled alternatives."""

from collections.abc import Iterator

from choicec.dsl.checks.parameters import get_parameter_targets
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, get_literal_number
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import ParameterReference, create_key, parse_reference
from choicec.dsl.ir.spec import Spec, get_equation_owner
from choicec.dsl.registry.distributions import DISTRIBUTIONS, parse_prior
from choicec.dsl.registry.families import has_cutpoints
from choicec.dsl.registry.functions import bind_arguments


def check_sequential_choices(spec: Spec) -> Iterator[Diagnostic]:
    layout = spec.layout
    if isinstance(layout, st.Rank | st.BestWorst) and (nests := spec.find_first(st.Nests)):
        message = f"`{layout.kind}` is a sequence of logit choices, which holds only without nests"
        hint = "Remove `nests`. Correlated coefficients by person also make alternatives similar."
        yield create_diagnostic("not-supported", nests, message, hint)
    if isinstance(layout, st.BestWorst) and layout.outcome.name == layout.worst.name:
        message = f"`{layout.worst.name}` is given as both the best and the worst column"
        hint = "For one column of 1, 0 and -1, write `let best = x == 1` and `let worst = x == -1`."
        yield create_diagnostic("bad-choice", layout.worst, message, hint)


def check_unlabelled_alternatives(spec: Spec) -> Iterator[Diagnostic]:
    """Refuse whatever would depend on the order of a case's rows."""
    if not spec.is_unlabelled:
        return
    nodes: list[tuple[Node, str]] = [
        (statement, f"`{statement.kind}`")
        for statement in spec.statements
        if isinstance(statement, st.Nests | st.Outside | st.Reference)
    ]
    for equation in spec.equations:
        if get_equation_owner(equation) is not None:
            nodes.append((equation.left, "an equation for one alternative"))
        extra_parts = (part for part in equation.parts[1:] if get_literal_number(part) != 0)
        nodes += [(part, "a part after `|`") for part in extra_parts]
        groups = expand_formula(equation.parts[0]).groups
        nodes += [(group.node, "an intercept") for group in groups if not group.formula.terms]
    for node, subject in nodes:
        message = f"{subject} needs a column that names the alternatives"
        hint = "Add `of column` before `per`, or write the attribute as an ordinary term."
        yield create_diagnostic("misplaced-statement", node, message, hint)


def check_ordered_response(spec: Spec) -> Iterator[Diagnostic]:
    if spec.kind != "regression" or not spec.equations or not has_cutpoints(spec):
        return
    for instrument in spec.find_all(st.Instrument):
        message = "`instrument` does not apply to an ordered response"
        hint = "Fit the first stage alone, and add its residual as a term."
        yield create_diagnostic("not-supported", instrument, message, hint)
    outcome = set(spec.find_source_columns(spec.equations[0].left))
    for node in (x for part in spec.equations[0].parts for x in spec.walk_definitions(part)):
        if not (isinstance(node, Call) and node.function == "lag"):
            continue
        if outcome & set(spec.find_source_columns(bind_arguments(node)["x"])):
            message = "a lag of an ordered response cannot be simulated forwards"
            hint = "Add the earlier response to the data as a column of its own."
            yield create_diagnostic("not-supported", node, message, hint)
    for statement in spec.statements:
        for target in get_parameter_targets(statement):
            if problem := _find_cutpoint_problem(statement, parse_reference(target)):
                yield create_diagnostic(problem[0], target, *problem[1:])


def _find_cutpoint_problem(
    statement: Node, reference: ParameterReference
) -> tuple[str, str, str] | None:
    """Return the code, message and hint, if `statement` cannot apply to `reference`."""
    if isinstance(statement, st.Pool):
        if reference.key != create_key("intercept") or statement.mode.function != "none":
            return None
        message = "an intercept for each group would duplicate the cutpoints"
        return "bad-pooling", message, "Add the group as a term, such as `C(group)`."
    if reference.key != create_key("cutpoint"):
        return None
    if not isinstance(statement, st.Prior):
        message = "cutpoints are estimated together, so they cannot be fixed or tied"
        return "bad-constraint", message, "To remove a cutpoint, merge its two levels with `let`."
    prior = parse_prior(statement.distribution)
    is_bounded = prior.arguments.keys() & {"lower", "upper"}
    is_real = DISTRIBUTIONS[prior.distribution].support == "real" and not is_bounded
    if reference.index is None and is_real and prior.sign > 0:
        return None
    message = "the cutpoints take one prior, on the whole real line"
    return "bad-prior", message, "Write `prior cutpoint ~ Normal(0, 5)`."
