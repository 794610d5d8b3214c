"""A compiled model in words: its equations, its tree, every prior and what each parameter means."""

from dataclasses import dataclass

import numpy as np

from choicec.analysis.omitted_columns import describe_omitted_columns
from choicec.analysis.parameter_descriptions import describe_parameter_block
from choicec.analysis.queries.planning.descriptions import describe_planning_blocks
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.clustering.cluster_keys import describe_clustering
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import Constant, NumpyInterpreter
from choicec.compiler.parameters.graph import Tuning
from choicec.compiler.parameters.priors import PriorAssignment
from choicec.compiler.parameters.processes.registry import get_process
from choicec.compiler.predictors.consumer_terms import list_demographic_terms
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.compiler.predictors.terms import PlannedTerm, get_reference_label
from choicec.dsl.checks.consumers import list_random_terms
from choicec.dsl.diagnostics import format_count, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.printing import format_expression

_MAX_LISTED_ITEMS = 12


@dataclass(frozen=True)
class ParameterLine:
    name: str
    prior: str
    meaning: str


@dataclass(frozen=True)
class Description:
    model: str
    equations: list[str]
    tree: list[str]
    parameters: list[ParameterLine]
    computation: list[str]
    uncertainty: str
    omitted: list[str]
    """The columns that the formula implies and the data make redundant."""
    planning: list[str]

    def __str__(self) -> str:
        width = min(max(len(line.name) for line in self.parameters), 40)
        lines: list[str] = []
        for line, following in zip(self.parameters, [*self.parameters[1:], None], strict=True):
            lines.append(f"{line.name:<{width}}  {line.prior}")
            if following is None or following.meaning != line.meaning:
                lines.append(f"{'':<{width}}    {line.meaning}")
        sections = {
            "Equations": self.equations,
            "Omitted columns": self.omitted,
            "Nests": self.tree,
            "Parameters": lines,
            "Uncertainty": [self.uncertainty],
            "Planning": self.planning,
            "Computation": self.computation,
        }
        texts = ["\n  ".join([title, *body]) for title, body in sections.items() if body]
        return "\n\n".join([self.model, *texts])


def describe_model(lowered: LoweredDesign, tuning: Tuning) -> Description:
    design = lowered.design
    tree = design.shares.tree if design.shares else None
    return Description(
        model=format_headline(design),
        equations=_format_equations(design),
        tree=_format_nest_tree(design, tree, len(tree.parent), "") if tree and tree.block else [],
        parameters=[
            line
            for block in design.parameters.blocks
            for line in build_parameter_lines(design, block)
        ],
        computation=_describe_computation(lowered, tuning),
        uncertainty=describe_clustering(design.spec, design.candidate_cluster_keys),
        omitted=describe_omitted_columns(design),
        planning=describe_planning_blocks(design.spec),
    )


def format_headline(design: Design) -> str:
    return design.build_response_model().describe_model()


def _format_equations(design: Design) -> list[str]:
    shares = design.shares
    terms = (shares.components[0].predictor if shares else design.predictors.main).terms
    effects = [
        f"({e.term.name} {'drifts' if g.time_series else 'varies'} by {g.group.name})"
        for g in design.predictors.groupings
        for e in g.effects
    ]
    effects = list(dict.fromkeys(effects))  # Each latent class has a copy.
    effects += [f"({term.name} varies by consumer)" for term in list_random_terms(design.spec)]
    effects += [f"(each consumer adds {x.name})" for x in list_demographic_terms(design.scope)]
    offsets = [
        format_expression(offset)
        for part in expand_formula_parts(design.spec)
        for offset in part.formula.offsets
    ]
    if shares is None:
        left = design.build_response_model().describe_predictor().equation
        return [f"{left} = {_format_linear_predictor(terms, None, offsets)}", *effects]
    codes, labels = shares.rows.alternatives.codes, shares.rows.alternatives.levels
    if design.spec.is_unlabelled or len(shares.tree.leaf_alternative) > _MAX_LISTED_ITEMS:
        lines = [f"utility = {_format_linear_predictor(terms, None, offsets)}"]
    else:
        lines = [
            f"utility[{labels[code]}] = "
            + _format_linear_predictor(
                terms, codes == code, offsets * (code != shares.rows.outside)
            )
            for code in shares.tree.leaf_alternative.tolist()
        ]
    if any(term.coefficient_kind == "chooser" and term.alternatives for term in terms):
        reference = get_reference_label(design.scope)
        lines.append(
            f"(the reference is {reference})"
            if reference
            else "(intercepts and chooser coefficients sum to zero)"
        )
    if wtp_space := design.spec.find_first(st.WtpSpace):
        price = wtp_space.price.name
        lines.append(f"(the terms but {price} are in money, and are multiplied by -b.{price})")
    if design.spec.scale and (scale := design.predictors.scale):
        scale_offsets = map(format_expression, expand_formula(design.spec.scale.parts[0]).offsets)
        log_scale = _format_linear_predictor(scale.terms, None, list(scale_offsets))
        lines.append(f"(each utility is multiplied by exp({log_scale}))")
    if shares.classes:
        lines.append(f"(and likewise for each of {len(shares.components)} classes)")
        lines.append(
            "log odds of class2 against class1 = "
            + _format_linear_predictor(shares.classes.membership[1].terms, None, [])
        )
    if design.predictors.total:
        link = ["total:inclusive_value * inclusive value"] * bool(shares.inclusive_value)
        lines.append(
            "log(mean of total units) = "
            f"{_format_linear_predictor(design.predictors.total.terms, None, link)}"
        )
    return (
        lines
        + [
            f"mean of {s.name} = {_format_linear_predictor(s.predictor.terms, None, [])}"
            for s in design.likelihoods[1:]
        ]
        + effects
    )


def _format_linear_predictor(
    terms: list[PlannedTerm], row_mask: np.ndarray | None, offsets: list[str]
) -> str:
    parts = []
    for term in (term for term in terms if term.block):
        assert term.block is not None
        members = np.arange(len(term.block.labels))
        if row_mask is not None:
            used = (
                np.unique([piece.get_indexes(len(row_mask))[row_mask] for piece in term.pieces])
                - term.block.start
            )
            members = used[used >= 0]
        if len(members):
            name = term.block.names[members[0]] if len(members) == 1 else f"{term.name}[...]"
            parts.append(name if term.is_intercept else f"b.{name} * {term.term.name}")
    return " + ".join(parts + offsets) or "0"


def _format_nest_tree(design: Design, tree: NestTree, nest: int, indent: str) -> list[str]:
    labels = design.scope.rows.alternatives.levels
    leaves = [labels[code] for code in tree.leaf_alternative[tree.leaf_nest == nest]]
    leaves += [
        labels[code]
        for code, allocations in tree.shared.items()
        if nest in (index for index, _ in allocations[1:])
    ]
    child_nests = np.flatnonzero(tree.parent == nest)[::-1]
    lines = [f"{indent}{format_list(leaves, _MAX_LISTED_ITEMS)}"] * bool(leaves)
    for child in child_nests[:_MAX_LISTED_ITEMS]:
        lines.append(
            f"{indent}{tree.nests[child][-1]}  ({design.parameters.get_name(tree.lambdas[child])})"
        )
        lines += _format_nest_tree(design, tree, child, indent + "  ")
    return lines + [f"{indent}and {len(child_nests) - _MAX_LISTED_ITEMS} more nests"] * (
        len(child_nests) > _MAX_LISTED_ITEMS
    )


def build_parameter_lines(design: Design, block: ParameterBlock) -> list[ParameterLine]:
    meaning, constraints = describe_parameter_block(design, block), design.constraints
    if block.role == "share":
        return [
            ParameterLine(name, "= the mean chance of membership", meaning) for name in block.names
        ]
    for grouping in design.predictors.groupings:
        for effect in (effect for effect in grouping.effects if effect.block is block):
            name = f"{block.names[0]} and {len(block.names) - 1:,} more"
            return [
                ParameterLine(
                    name, _format_population_distribution(design, grouping, effect), meaning
                )
            ]
    priors: dict[int, str] = {}
    for assignment in (a for a in design.assignments if a.block is block):
        priors |= dict(
            zip(assignment.positions.tolist(), _format_priors(design, assignment), strict=True)
        )
    for position in block.positions.tolist():
        if position in constraints.fixed:
            priors[position] = f"= {constraints.fixed[position]:g} (fixed)"
        elif position in constraints.tied_to:
            priors[position] = (
                f"= {design.parameters.get_name(constraints.tied_to[position])} (tied)"
            )
    lines = [
        ParameterLine(name, priors[index], meaning)
        for index, name in enumerate(block.names, block.start)
    ]
    if len(lines) > 2 * _MAX_LISTED_ITEMS and len({line.prior for line in lines}) == 1:
        return [
            ParameterLine(f"{lines[0].name} and {len(lines) - 1:,} more", lines[0].prior, meaning)
        ]
    return lines


def _format_population_distribution(
    design: Design, grouping: RandomEffectGroup, effect: RandomEffect
) -> str:
    bases = {
        design.parameters.get_block(index).name if index else "0"
        for index in np.unique(effect.base)[[0, -1]]
    }
    return f"~ {get_process(grouping).format_distribution(effect, max(bases, key=len))}"


def _format_priors(design: Design, assignment: PriorAssignment) -> list[str]:
    prior, block, member_count = assignment.prior, assignment.block, len(assignment.members)
    subject = "its ratio to its parent's lambda " if block.role == "lambda" else ""
    if prior.written is not None:
        is_truncated = (
            prior.distribution == "TruncatedNormal"
            and "Truncated" not in format_expression(prior.written)
        )
        return [
            f"{subject}~ {format_expression(prior.written)}{', cut at 0' * is_truncated}"
        ] * member_count
    at_zero = NumpyInterpreter(
        design.parameters.expand_draws(np.zeros((1, len(design.parameters.position_of))))
    )
    arguments = [
        np.broadcast_to(at_zero(value)[0], member_count) for value in prior.arguments.values()
    ]
    notes = ["default"]
    if not all(isinstance(value, Constant) for value in prior.arguments.values()):
        notes.append("with the other terms at their means")
    if assignment.default.nest_scale:
        notes.append("its sd times the lambda of the nest it acts in")
    call = f"{subject}~ {'-' * (prior.sign < 0)}{prior.distribution}"
    return [
        f"{call}({', '.join(f'{x + 0:.3g}' for x in np.nan_to_num(values))})  ({'; '.join(notes)})"
        for values in zip(*arguments, strict=True)
    ]


def _describe_computation(lowered: LoweredDesign, tuning: Tuning) -> list[str]:
    design, main = lowered.design, lowered.design.likelihoods[0]
    lines = main.describe_computation(lowered)
    for grouping in design.predictors.groupings:
        for effect in grouping.effects:
            weights = [
                tuning.centring.get(d.name, np.ones(d.size))
                for d in lowered.graph.variables
                if d.block is effect.block
            ]
            form = "marginalised: integrated out exactly, then drawn afterwards"
            if grouping not in lowered.integrated:
                weight = float(np.mean(np.concatenate(weights)))
                parameterization = (
                    "centred"
                    if weight > 0.8
                    else "non-centred"
                    if weight < 0.2
                    else "partly centred"
                )
                form = f"{parameterization}, level by level (mean weight {weight:.2f})"
            lines.append(f"{effect.term.name} by {grouping.group.name} is {form}.")
    if design.outcome.is_simulated:
        lines.append(
            "`mle` integrates people's tastes out by simulation, on scrambled Sobol points."
        )
    elif len(lowered.integrated) < len(design.predictors.groupings):
        lines.append("`mle` integrates the effects out by Laplace's method.")
    free_parameter_count = sum(draw.size for draw in lowered.graph.variables)
    lines.append(
        f"NUTS moves {format_count(free_parameter_count, 'coordinate')}, rescaled and whitened "
        "by the posterior's "
        "curvature; on top of that it adapts a diagonal mass matrix."
    )
    return lines
