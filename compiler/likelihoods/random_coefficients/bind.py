"""Binds `consumers`."""

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.window_functions import find_lag_calls
from choicec.compiler.likelihoods.moment_equation import NonlinearParameters
from choicec.compiler.likelihoods.nested_logit.bind import bind_nested_logit
from choicec.compiler.likelihoods.protocols import BindingContext
from choicec.compiler.likelihoods.random_coefficients.consumers import Consumers
from choicec.compiler.likelihoods.random_coefficients.likelihood import RandomCoefficientLogit
from choicec.compiler.likelihoods.random_coefficients.population import Population, build_population
from choicec.compiler.likelihoods.random_coefficients.shares_kernel import Markets
from choicec.compiler.predictors.consumer_terms import list_demographic_terms
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.selection.layouts import validate_design_size
from choicec.dsl.checks.consumers import CONSUMER, list_random_terms
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formulas import Term
from choicec.dsl.ir.parameter_references import ParameterKey
from choicec.dsl.ir.printing import format_term_name


def has_consumers(context: BindingContext) -> bool:
    return context.scope.spec.find_first(st.Consumers) is not None


def bind_random_coefficients(context: BindingContext) -> RandomCoefficientLogit:
    shares, scope = bind_nested_logit(context), context.scope
    rows, statement = scope.rows, scope.spec.find_all(st.Consumers)[0]
    _validate_model(scope, shares.tree, statement)
    assert rows.inside is not None
    random_terms, inside = list_random_terms(scope.spec), np.flatnonzero(rows.inside)
    terms = random_terms + list_demographic_terms(scope)
    if not terms:
        hint = "Add `pool price by consumer: partial`, or a term such as `price:income`."
        message = "no coefficient differs between the consumers"
        raise create_error("bad-pooling", statement, message, hint)
    population = build_population(scope, len(random_terms))
    validate_design_size(
        population.weights.size * len(terms) + len(rows) * population.weights.shape[1]
    )
    demographics = [_evaluate_demographics(population, term) for term in terms[len(random_terms) :]]
    markets = Markets(
        starts=np.searchsorted(rows.case[inside], np.arange(rows.case_count + 1)),
        populations=population.by_market,
        nests=shares.tree.nest_of[rows.alternatives.codes[inside]],
        characteristics=np.column_stack(
            [_evaluate_characteristic(scope, population, term, inside) for term in terms]
        ),
        traits=np.ascontiguousarray(np.stack([*population.nodes, *demographics], axis=1)),
        weights=population.weights,
    )
    is_scale = np.arange(len(terms)) < len(random_terms)
    is_even = np.append(population.find_symmetric_nodes(), np.zeros(len(demographics), dtype=bool))
    blocks = [_create_block(*pair, statement) for pair in zip(terms, is_scale, strict=True)]
    parameters = NonlinearParameters(
        positions=np.array([context.parameters.add_block(block).start for block in blocks]),
        units=_compute_units(markets, blocks, scope.state.learning),
        is_scale=is_scale,
        is_nonnegative=is_even | (is_scale & (not population.has_written_nodes)),
        is_even=is_even,
    )
    outside = np.flatnonzero(~rows.inside)
    consumers = Consumers(markets, parameters, shares.tree.lambdas, inside, outside)
    return RandomCoefficientLogit.from_likelihood(shares, consumers=consumers)


def _validate_model(scope: ExpressionEvaluator, tree: NestTree, statement: st.Consumers) -> None:
    spec, rows = scope.spec, scope.rows
    if (tree.parent < len(tree.parent)).any():
        message = "`consumers` takes one level of nests, and this tree has nests within nests"
        raise create_error("not-supported", spec.find_first(st.Nests), message, "Flatten the tree.")
    has_outside = np.zeros(rows.case_count, dtype=bool)
    has_outside[rows.case[~rows.inside] if rows.inside is not None else []] = True
    if not has_outside.all():
        message = f"there is no outside good in {rows.describe_cases(np.flatnonzero(~has_outside))}"
        raise create_error("bad-value", statement, message, "`consumers` needs it in every market.")
    assert spec.layout is not None
    outcome = set(spec.find_source_columns(spec.layout.outcome))
    for call in find_lag_calls(spec, spec.equations):
        if outcome.intersection(spec.find_source_columns(call)):
            message = "`consumers` cannot be combined with a lag of the sales"
            raise create_error("not-supported", call, message, "Remove one of the two.")


def _create_block(term: Term, is_random: bool, statement: st.Consumers) -> ParameterBlock:
    node = term.factors[0] if term.factors else statement
    if not is_random:
        return ParameterBlock(term.name, "coefficient", (term.key,), [""], node)
    key = ParameterKey(term.key.factors, "sd", frozenset([CONSUMER]))
    return ParameterBlock(f"sd({term.name}|{CONSUMER})", "sd", (key,), [""], node)


def _evaluate_characteristic(
    scope: ExpressionEvaluator, population: Population, term: Term, inside: Ints
) -> Floats:
    """Return the product of the factors of `term` that describe a product, in the rows `inside`."""
    factors = (x for x in term.factors if format_term_name(x) not in population.demographics)
    columns = [scope.require_numbers(factor, scope.rows.inside)[inside] for factor in factors]
    return np.prod([np.ones(len(inside)), *columns], axis=0)


def _evaluate_demographics(population: Population, term: Term) -> Floats:
    names = sorted(term.key.factors & population.demographics.keys())
    return np.asarray(np.prod([population.demographics[name] for name in names], axis=0))


def _compute_units(markets: Markets, blocks: list[ParameterBlock], is_fitting: bool) -> Floats:
    """Return the loadings that would each make utilities differ by about 1."""
    if not is_fitting:
        return np.ones(len(blocks))
    weights = markets.weights[:, None] / len(markets.weights)
    means = (weights * markets.traits).sum(axis=(0, 2), keepdims=True)
    trait_sds = np.sqrt((weights * (markets.traits - means) ** 2).sum(axis=(0, 2)))
    sds, sizes = markets.characteristics.std(axis=0), np.abs(markets.characteristics).max(axis=0)
    is_constant = (sizes == 0) | (trait_sds <= 1e-12 * np.abs(means.ravel()))
    for block in (block for block, flag in zip(blocks, is_constant, strict=True) if flag):
        message = f"`{block.name}` multiplies a column that does not differ between consumers"
        raise create_error("unidentified", block.node, message, "Remove it, or check the data.")
    return np.asarray(1 / (np.where(sds > 1e-12 * sizes, sds, sizes) * trait_sds))
