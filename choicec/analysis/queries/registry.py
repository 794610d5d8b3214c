"""One record for each query, from which its command and its report section derive.

The command line reads this module at start-up, so it imports no numerical library.
"""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from choicec.analysis.queries.draw_table import DrawTable


class Query(Protocol):
    def __call__(self, context: Any, /, *positional: Any, **arguments: Any) -> DrawTable | None:
        """Evaluate on one group's `AnalysisContext`, or return None if it has no matching row."""


@dataclass(frozen=True)
class Parameter:
    """A parameter of a query's method, as the command line offers it."""

    name: str
    metavar: str
    help: str
    type: Any = str | None
    is_positional: bool = False
    """A positional parameter is required unless `type` allows None."""


@dataclass(frozen=True)
class QueryRecord:
    function: str
    """The `Query`, as `module:function` in this package."""
    command: str | None = None
    help: str = ""
    parameters: tuple[Parameter, ...] = ()
    accepts_data: bool = False
    """Whether the command has `--data`, which replaces the fitted rows."""
    model_kinds: tuple[str, ...] = ("regression", "choice", "sales")
    estimate_column: str | None = "estimate"
    """The summary's column that `by_draw` gives the draws of, or None if it is not always one."""
    statement: str | None = None
    """The kind of named block that `run` evaluates with this query, by passing it the name."""
    is_joint: bool = False
    """Whether it sums across `split by` groups, and so takes the list of their contexts."""
    default_draw_count: int | None = None
    """For a query that is too slow on all the draws."""

    def load_function(self) -> Query:
        function: Query = resolve_name(f"{__package__}.{self.function}")
        return function


_WITH_ALTERNATIVES = ("choice", "sales")
_WITH_SALES = ("regression", "sales")
_BY_COLUMNS = Parameter("by", "COLUMNS", "Sum by these columns, such as sku,week.")
_BY = Parameter("by", "COLUMN", "Break the result down by a column.")
_WHERE = Parameter("where", "CONDITION", "Simulate only these markets, choices or rows.")
_PRICE = Parameter("price", "COLUMN", "Default: the price role.")
_SCENARIO_HELP = 'A scenario, a .choice file of one, or actions: "price *= 1.05".'

QUERIES = {
    "predict": QueryRecord("predictions:evaluate_predictions", estimate_column=None),
    "predictive_draws": QueryRecord("predictions:evaluate_outcomes", estimate_column=None),
    "scenario": QueryRecord(
        "scenario_contrasts:evaluate_scenario",
        "scenario",
        "Compare a scenario with the baseline: shares, units, revenue and profit.",
        (Parameter("name", "NAME", _SCENARIO_HELP, str, is_positional=True), _BY, _WHERE),
        accepts_data=True,
        estimate_column="change",
        statement="scenario",
    ),
    "elasticities": QueryRecord(
        "elasticities:evaluate_elasticities",
        "elasticity",
        "Give own and cross elasticities of units.",
        (Parameter("of", "COLUMN", "Default: the price role."), _BY),
        accepts_data=True,
    ),
    "diversion": QueryRecord(
        "elasticities:evaluate_diversion",
        "diversion",
        "Show where each product's units would go if it were removed.",
        accepts_data=True,
        model_kinds=_WITH_ALTERNATIVES,
    ),
    "willingness_to_pay": QueryRecord(
        "welfare:evaluate_willingness_to_pay",
        "wtp",
        "Give the willingness to pay for each term.",
        (_PRICE,),
        model_kinds=_WITH_ALTERNATIVES,
    ),
    "willingness_to_pay_distribution": QueryRecord(
        "conjoint.wtp_distribution:evaluate_wtp_distribution",
        "wtp-distribution",
        "Give percentiles of the willingness to pay across people.",
        (_PRICE,),
        model_kinds=("choice",),
    ),
    "importances": QueryRecord(
        "conjoint.importances:evaluate_importances",
        "importances",
        "Give attribute importances and zero-centred part-worths.",
        estimate_column="part_worth",
    ),
    "consumer_surplus": QueryRecord(
        "welfare:evaluate_surplus_change",
        "surplus",
        "Give a scenario's change in consumer surplus.",
        (Parameter("scenario", "NAME", _SCENARIO_HELP, str, is_positional=True), _PRICE),
        model_kinds=_WITH_ALTERNATIVES,
    ),
    "marginal_costs": QueryRecord(
        "marginal_costs:evaluate_marginal_costs",
        "marginal-costs",
        "Give the marginal costs that make the observed prices a Bertrand-Nash equilibrium.",
        accepts_data=True,
        model_kinds=_WITH_ALTERNATIVES,
    ),
    "launch": QueryRecord(
        "launches:evaluate_launch",
        "launch",
        "Split a launch's units into own products' losses, rivals' losses and category growth.",
        (
            Parameter("products", "PRODUCT...", "Or a scenario that adds them.", list[str], True),
            Parameter("by", "COLUMN", "`product`, or a column such as the week."),
        ),
        model_kinds=_WITH_ALTERNATIVES,
        estimate_column="units",
    ),
    "people": QueryRecord(
        "individual_coefficients:evaluate_individual_coefficients",
        "people",
        "Give each person's own coefficients.",
    ),
    "ask": QueryRecord(
        "questions:evaluate_asks",
        "ask",
        'Work out a posterior quantity, such as "P(elasticity(price) < -1)".',
        (Parameter("question", "[QUESTION]", "Default: the spec's own.", is_positional=True),),
    ),
    "expectations": QueryRecord("questions:evaluate_expectations", estimate_column=None),
    "forecast": QueryRecord(
        "planning.forecast:evaluate_forecast",
        "forecast",
        "Forecast the units, revenue and profit of a plan, with predictive intervals.",
        (Parameter("plan", "PLAN", "A table, or a `forecast` block.", Path, True), _BY_COLUMNS),
        model_kinds=_WITH_SALES,
        estimate_column=None,
        statement="forecast",
        is_joint=True,
    ),
    "decompose": QueryRecord(
        "planning.decomposition:evaluate_decomposition",
        "decompose",
        "Split the change in units between two periods by driver.",
        (
            Parameter("name", "[NAME]", "A `decompose` block.", is_positional=True),
            Parameter("start", "CONDITION", 'The earlier rows, such as "week <= 52".'),
            Parameter("end", "CONDITION", "The later rows."),
            _BY_COLUMNS,
            Parameter("of", "QUANTITY", "`units` or `volume`."),
        ),
        model_kinds=_WITH_SALES,
        statement="decompose",
        is_joint=True,
        default_draw_count=300,
    ),
    "promotions": QueryRecord(
        "planning.promotions:evaluate_promotions",
        "promotions",
        "Give each promotion's incremental units, their sources, and its return on spend.",
        (
            Parameter("name", "[NAME]", "A `promotion` block, or its lines.", is_positional=True),
            _BY_COLUMNS,
        ),
        model_kinds=_WITH_SALES,
        estimate_column="incremental",
        statement="promotion",
        is_joint=True,
        default_draw_count=400,
    ),
}
"""By the name of the fit's method."""
