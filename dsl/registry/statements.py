"""The registry of statements.

Inheritance, placement and duplicate checks, error recovery, syntax errors, completion, hover and
highlighting derive from it.
"""

from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.parameter_references import parse_reference
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import ModelKind
from choicec.dsl.registry.statement_definition import StatementDefinition, Subject

_DEMAND_MODELS: tuple[ModelKind, ...] = ("choice", "sales")
_PARAMETRIC_MODELS: tuple[ModelKind, ...] = ("regression", *_DEMAND_MODELS)
_ALL_MODELS: tuple[ModelKind, ...] = (*_PARAMETRIC_MODELS, "comparables")


def _format_parameter(expression: Expression) -> str:
    return str(parse_reference(expression))


def _format_code(expression: Expression) -> str:
    """Undo the parse of a code such as `too-narrow` as a subtraction."""
    return format_expression(expression).replace(" ", "")


_DEFINITIONS = (
    StatementDefinition(
        st.Data,
        usage=('data "file.csv"',),
        help="The table to fit: CSV, TSV, Parquet or xlsx, relative to the spec.",
        model_kinds=_ALL_MODELS,
        operands="literals",
        has_conditions=False,
    ),
    StatementDefinition(
        st.Extends,
        usage=('extends "base.choice"',),
        help="Start from another spec. A statement here replaces its namesake there.",
        model_kinds=_ALL_MODELS,
        operands="literals",
    ),
    StatementDefinition(
        st.Drop,
        usage=("drop pool log(price)",),
        help="Remove a statement of the base spec.",
        model_kinds=_ALL_MODELS,
    ),
    StatementDefinition(
        st.Let,
        usage=("let name = expression",),
        help="A derived column.",
        model_kinds=_ALL_MODELS,
        subject=Subject("name"),
        recovery="optional",
    ),
    StatementDefinition(
        st.Keep,
        usage=("keep price > 0",),
        help="Keep the rows where the condition holds.",
        model_kinds=_ALL_MODELS,
        is_cumulative=True,
        recovery="filter",
    ),
    StatementDefinition(
        st.Holdout,
        usage=("holdout week > 100",),
        help="These rows are scored, and not fitted.",
        model_kinds=_ALL_MODELS,
        recovery="optional",
    ),
    StatementDefinition(
        st.Weights,
        usage=("weights column",),
        help="Frequency weights: 2 equals the case written twice. Fractions are survey weights.",
        model_kinds=_PARAMETRIC_MODELS,
        recovery="leaf",
    ),
    StatementDefinition(
        st.SamplingWeights,
        usage=("sampling_weights column",),
        help="Survey weights: scaled to mean 1, with sandwich errors.",
        model_kinds=_PARAMETRIC_MODELS,
        conflicts_with="weights",
        recovery="leaf",
    ),
    StatementDefinition(
        st.Cluster,
        usage=("cluster by store, week", "cluster none"),
        help="Cluster the errors by exactly these columns. `none` keeps the likelihood's own.",
        model_kinds=_PARAMETRIC_MODELS,
        recovery="leaf",
        operands="columns",
        clauses=("by", "none"),
    ),
    StatementDefinition(
        st.Split,
        usage=("split by column",),
        help="One separate fit for each group.",
        model_kinds=_ALL_MODELS,
        operands="columns",
        clauses=("by",),
    ),
    StatementDefinition(
        st.Columns,
        usage=('columns "{alternative}.{attribute}"',),
        help="How wide data name an attribute's columns.",
        model_kinds=("choice",),
        operands="literals",
    ),
    StatementDefinition(
        st.Choice,
        usage=("choice column among a, b", "choice column of alternative per id"),
        help="Individual choices, in wide (`among`) or long (`per`) data. `of` is optional.",
        model_kinds=("choice",),
        operands="columns",
        has_conditions=False,
        clauses=("among", "of", "per"),
    ),
    StatementDefinition(
        st.Rank,
        usage=("rank column of alternative per id",),
        help="Rankings. 1 is best; an empty cell is unranked, and below all that are ranked.",
        model_kinds=("choice",),
        conflicts_with="choice",
        operands="columns",
        has_conditions=False,
        clauses=("of", "per"),
    ),
    StatementDefinition(
        st.BestWorst,
        usage=("best_worst best, worst of item per id, task",),
        help="MaxDiff: the best item of each task, and the worst of the others.",
        model_kinds=("choice",),
        conflicts_with="choice",
        operands="columns",
        has_conditions=False,
        clauses=("of", "per"),
    ),
    StatementDefinition(
        st.Sales,
        usage=("sales units of product per store, week",),
        help="Units sold, with a row for each product and market.",
        model_kinds=("sales",),
        conflicts_with="choice",
        operands="columns",
        clauses=("of", "per"),
    ),
    StatementDefinition(
        st.Available,
        usage=("available expression",),
        help="0 removes an alternative from a case; a fraction scales its weight in its nest.",
        model_kinds=_DEMAND_MODELS,
        recovery="filter",
    ),
    StatementDefinition(
        st.MarketSize,
        usage=("market_size expression",),
        help="Adds the alternative `outside`, which takes what is not sold.",
        model_kinds=("sales",),
    ),
    StatementDefinition(
        st.Outside,
        usage=("outside label",),
        help='The alternative in the data that means "none of these".',
        model_kinds=_DEMAND_MODELS,
    ),
    StatementDefinition(
        st.Reference,
        usage=("reference label",),
        help="The alternative whose intercept and chooser coefficients are 0.",
        model_kinds=_DEMAND_MODELS,
    ),
    StatementDefinition(
        st.Family,
        usage=("family poisson",),
        help="The distribution of the outcome.",
        model_kinds=_PARAMETRIC_MODELS,
        has_conditions=False,
    ),
    StatementDefinition(
        st.Instrument,
        usage=("instrument price ~ z1 + z2",),
        help="A first stage for an endogenous column, fitted jointly.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("target"),
    ),
    StatementDefinition(
        st.Pool,
        usage=("pool log(price) by brand: partial", "pool intercept by sku along week: ar1"),
        help="Let terms vary by group: `none`, `partial` or `complete` pooling. "
        "With `along`, let them drift over time: `random_walk` or `ar1`.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("terms", _format_parameter, is_divisible=True),
        is_cumulative=True,
        recovery="leaf",
        operands="parameters",
        has_conditions=False,
        clauses=("by", "along"),
    ),
    StatementDefinition(
        st.Prior,
        usage=("prior price ~ Normal(-1, 0.5)",),
        help="A prior, in the units written.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("target", _format_parameter),
        recovery="leaf",
        operands="parameters",
        has_conditions=False,
    ),
    StatementDefinition(
        st.Param,
        usage=("param name ~ Normal(0, 1)",),
        help="A parameter of your own, for `offset(...)` or a prior's arguments.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("name"),
        conflicts_with="let",
        has_conditions=False,
    ),
    StatementDefinition(
        st.Fix,
        usage=("fix lambda(nest) = 0.5",),
        help="Hold a parameter at a value.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("target", _format_parameter),
        recovery="leaf",
        operands="parameters",
    ),
    StatementDefinition(
        st.Tie,
        usage=("tie lambda(a), lambda(b)",),
        help="Make parameters equal.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("targets", _format_parameter),
        is_cumulative=True,
        recovery="leaf",
        operands="parameters",
        has_conditions=False,
        clauses=("by depth",),
    ),
    StatementDefinition(
        st.Nests,
        usage=("nests { one { a, b }, two { c, d } }", "nests by segment > brand"),
        help="Groups of close substitutes, written out or taken from columns.",
        model_kinds=_DEMAND_MODELS,
        recovery="optional",
        operands="columns",
    ),
    StatementDefinition(
        st.Roles,
        usage=("roles { price: column }",),
        help="Which columns are the price, cost, owner and units.",
        model_kinds=_PARAMETRIC_MODELS,
        recovery="optional",
        operands="columns",
        has_conditions=False,
    ),
    StatementDefinition(
        st.Causes,
        usage=("causes { a -> b, b -> c }",),
        help="Your causal graph. `check` sets the model against it.",
        model_kinds=_PARAMETRIC_MODELS,
        recovery="optional",
        operands="columns",
    ),
    StatementDefinition(
        st.Effect,
        usage=("effect price -> units",),
        help="The causal effect that the model is meant to measure.",
        model_kinds=_PARAMETRIC_MODELS,
        recovery="leaf",
        operands="columns",
    ),
    StatementDefinition(
        st.Classes,
        usage=("classes 3 by id ~ income",),
        help="Latent classes of choosers.",
        model_kinds=("choice",),
        clauses=("by",),
    ),
    StatementDefinition(
        st.Consumers,
        usage=("consumers", 'consumers "agents.csv"', "consumers { points: 9 }"),
        help="The unobserved buyers behind sales, for `pool price by consumer: partial` (BLP).",
        model_kinds=("sales",),
        operands="literals",
        has_conditions=False,
    ),
    StatementDefinition(
        st.Sample,
        usage=("sample { draws: 1000, seed: 1 }",),
        help="The sampler's settings.",
        model_kinds=_ALL_MODELS,
        recovery="leaf",
        operands="literals",
        has_conditions=False,
    ),
    StatementDefinition(
        st.Allow,
        usage=("allow code",),
        help="Silence these warnings in this spec.",
        model_kinds=_ALL_MODELS,
        subject=Subject("codes", _format_code, is_divisible=True),
        is_cumulative=True,
        recovery="leaf",
        operands="literals",
    ),
    StatementDefinition(
        st.Scenario,
        usage=("scenario name { price *= 1.05 for a }",),
        help="Changes to the data, whose outcome is predicted with no refit.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("name"),
        recovery="optional",
        is_query=True,
        clauses=("for", "where", "like"),
        block_keywords=("remove", "add", "market", "equilibrium"),
    ),
    StatementDefinition(
        st.Optimize,
        usage=("optimize name { maximize profit ... }",),
        help="Search for the best prices, within bounds.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("name"),
        recovery="optional",
        is_query=True,
        operands="quantities",
        clauses=("for", "within", "by"),
        block_keywords=("maximize", "subject to"),
    ),
    StatementDefinition(
        st.Ask,
        usage=("ask name = expression",),
        help="Report a quantity, computed draw by draw.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("name"),
        recovery="leaf",
        is_query=True,
        operands="quantities",
    ),
    StatementDefinition(
        st.Expect,
        usage=("expect condition",),
        help="Make `choicec run` fail unless this holds.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("value"),
        is_cumulative=True,
        recovery="leaf",
        is_query=True,
        operands="quantities",
    ),
    StatementDefinition(
        st.Comparables,
        usage=("comparables price of id { drivers a, b }",),
        help="Find comparable contracts, by learned price drivers.",
        model_kinds=("comparables",),
        clauses=("of", "where"),
        block_keywords=("drivers", "adjust", "boundary", "match", "top", "learner"),
    ),
    StatementDefinition(
        st.Equation,
        usage=("y ~ a + b",),
        help="A regression's formula, or a utility.",
        model_kinds=_PARAMETRIC_MODELS,
        subject=Subject("left"),
        is_cumulative=True,
    ),
)

STATEMENTS = {definition.keyword: definition for definition in _DEFINITIONS}
"""By the `kind` of the statement's node."""
KEYWORDS = tuple(kind for kind in STATEMENTS if kind != "equation")
"""The words that start a statement. An equation starts with its left side."""
QUERY_STATEMENTS = tuple(kind for kind, definition in STATEMENTS.items() if definition.is_query)
