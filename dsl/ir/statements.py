"""The IR of statements. Each one's `kind` is the keyword that opens it."""

from typing import Annotated, Literal

from pydantic import Field

from choicec.dsl.ir.expressions import (
    Call,
    Expression,
    Label,
    Map,
    Name,
    Number,
    get_literal_number,
)
from choicec.dsl.ir.nodes import Node


class Data(Node):
    kind: Literal["data"] = "data"
    path: str
    options: Map | None = None


class Extends(Node):
    kind: Literal["extends"] = "extends"
    path: str


class Drop(Node):
    kind: Literal["drop"] = "drop"
    keyword: Label
    targets: tuple[Expression, ...] = ()


class Let(Node):
    kind: Literal["let"] = "let"
    name: Name
    value: Expression


class Keep(Node):
    kind: Literal["keep"] = "keep"
    value: Expression


class Holdout(Node):
    kind: Literal["holdout"] = "holdout"
    value: Expression


class Weights(Node):
    kind: Literal["weights"] = "weights"
    value: Expression


class SamplingWeights(Node):
    kind: Literal["sampling_weights"] = "sampling_weights"
    value: Expression


class Cluster(Node):
    """`cluster none` has no columns."""

    kind: Literal["cluster"] = "cluster"
    columns: tuple[Name, ...] = ()


class Split(Node):
    kind: Literal["split"] = "split"
    columns: tuple[Name, ...]


class Columns(Node):
    kind: Literal["columns"] = "columns"
    pattern: str


class Alternative(Node):
    label: Label
    code: Label | None = None


class Choice(Node):
    """Wide data list `among`; long data name `per` and, if they label them, `alternative`."""

    kind: Literal["choice"] = "choice"
    outcome: Name
    among: tuple[Alternative, ...] = ()
    alternative: Name | None = None
    per: tuple[Name, ...] = ()


class Rank(Node):
    kind: Literal["rank"] = "rank"
    outcome: Name
    alternative: Name | None = None
    per: tuple[Name, ...]


class BestWorst(Node):
    """`outcome` marks the best item of each task."""

    kind: Literal["best_worst"] = "best_worst"
    outcome: Name
    worst: Name
    alternative: Name | None = None
    per: tuple[Name, ...]


class Sales(Node):
    kind: Literal["sales"] = "sales"
    outcome: Name
    alternative: Name
    per: tuple[Name, ...]


Layout = Choice | Rank | BestWorst | Sales
"""The statements that arrange the table as alternatives within cases."""


class Available(Node):
    kind: Literal["available"] = "available"
    value: Expression


class WtpSpace(Node):
    kind: Literal["wtp_space"] = "wtp_space"
    price: Name


class MarketSize(Node):
    kind: Literal["market_size"] = "market_size"
    value: Expression


class Outside(Node):
    kind: Literal["outside"] = "outside"
    label: Label


class Reference(Node):
    kind: Literal["reference"] = "reference"
    label: Label

    @property
    def sums_to_zero(self) -> bool:
        return self.label.text == "none" and not self.label.quoted


class Family(Node):
    kind: Literal["family"] = "family"
    call: Call


class Equation(Node):
    kind: Literal["equation"] = "equation"
    left: Expression
    parts: tuple[Expression, ...]


class Instrument(Node):
    kind: Literal["instrument"] = "instrument"
    target: Expression
    formula: Expression


class Pool(Node):
    kind: Literal["pool"] = "pool"
    terms: tuple[Expression, ...]
    hierarchy: tuple[tuple[Name, ...], ...]
    """Empty for `pool ... along` without `by`."""
    mode: Call
    along: Name | None = None
    """The time column, under `random_walk` and `ar1`."""

    optional_fields = ("along",)

    @property
    def step(self) -> int:
        """The number of periods for which a drifting coefficient keeps each value."""
        values = (get_literal_number(k.value) for k in self.mode.keywords if k.name == "step")
        return int(next(values, 1) or 1)


class Prior(Node):
    kind: Literal["prior"] = "prior"
    target: Expression
    distribution: Expression


class Param(Node):
    kind: Literal["param"] = "param"
    name: Name
    index: tuple[Name, ...] = ()
    distribution: Expression


class Fix(Node):
    kind: Literal["fix"] = "fix"
    target: Expression
    value: Expression


class Tie(Node):
    kind: Literal["tie"] = "tie"
    targets: tuple[Expression, ...]
    by: Name | None = None


class Member(Node):
    """An alternative, or with `members` a nest."""

    label: Label
    members: tuple[Member, ...] | None = None
    allocation: Expression | None = None


class Nests(Node):
    kind: Literal["nests"] = "nests"
    mode: Literal["bounded", "unbounded", "overlapping"] = "bounded"
    members: tuple[Member, ...] = ()
    by: tuple[Name, ...] = ()


class Roles(Node):
    kind: Literal["roles"] = "roles"
    options: Map


class Causes(Node):
    kind: Literal["causes"] = "causes"
    paths: tuple[tuple[Name, ...], ...]


class Effect(Node):
    kind: Literal["effect"] = "effect"
    cause: Name
    outcome: Name


class Consumers(Node):
    kind: Literal["consumers"] = "consumers"
    path: str | None = None
    options: Map | None = None


class Classes(Node):
    kind: Literal["classes"] = "classes"
    count: Expression
    by: Name
    formula: Expression | None = None


class Sample(Node):
    kind: Literal["sample"] = "sample"
    options: Map


class Allow(Node):
    kind: Literal["allow"] = "allow"
    codes: tuple[Label, ...]


class Assign(Node):
    kind: Literal["assign"] = "assign"
    column: Name
    operator: Literal["=", "+=", "-=", "*=", "/="]
    value: Expression
    alternatives: tuple[Label, ...] = ()
    where: Expression | None = None


class Remove(Node):
    kind: Literal["remove"] = "remove"
    alternatives: tuple[Label, ...] = ()
    where: Expression | None = None


class Add(Node):
    kind: Literal["add"] = "add"
    label: Label
    like: Label
    settings: tuple[Assign, ...] = ()


class Market(Node):
    kind: Literal["market"] = "market"
    path: str


class Equilibrium(Node):
    kind: Literal["equilibrium"] = "equilibrium"


class Scenario(Node):
    kind: Literal["scenario"] = "scenario"
    name: Label
    actions: tuple[
        Annotated[Assign | Remove | Add | Market | Equilibrium, Field(discriminator="kind")], ...
    ]


class Objective(Node):
    kind: Literal["maximize"] = "maximize"
    quantity: Name
    alternatives: tuple[Label, ...] = ()
    where: Expression | None = None


class Lever(Node):
    kind: Literal["within"] = "within"
    column: Name
    per_cent: Expression
    alternatives: tuple[Label, ...] = ()
    by: tuple[Name, ...] = ()


class Constraint(Node):
    kind: Literal["subject"] = "subject"
    condition: Expression


class ShelfPrice(Node):
    kind: Literal["between"] = "between"
    column: Name
    lower: Number
    upper: Number
    alternatives: tuple[Label, ...] = ()
    by: tuple[Name, ...] = ()


class Endings(Node):
    kind: Literal["ends"] = "ends"
    column: Name
    endings: tuple[Number, ...]
    alternatives: tuple[Label, ...] = ()


class Rivals(Node):
    kind: Literal["rivals"] = "rivals"
    mode: Name
    fraction: Number | None = None


class RemoveUpTo(Node):
    kind: Literal["remove up to"] = "remove up to"
    count: Number
    alternatives: tuple[Label, ...] = ()


class AddUpTo(Node):
    kind: Literal["add up to"] = "add up to"
    count: Number
    path: str


Directive = Objective | Lever | ShelfPrice | Endings | Constraint | Rivals | RemoveUpTo | AddUpTo


class Optimize(Node):
    kind: Literal["optimize"] = "optimize"
    name: Label
    directives: tuple[Annotated[Directive, Field(discriminator="kind")], ...]

    def find_all[T](self, kind: type[T]) -> list[T]:
        return [directive for directive in self.directives if isinstance(directive, kind)]


class Ask(Node):
    kind: Literal["ask"] = "ask"
    name: Name
    value: Expression


class Expect(Node):
    kind: Literal["expect"] = "expect"
    value: Expression


class Plan(Node):
    kind: Literal["plan"] = "plan"
    path: str


class Clause(Node):
    kind: Literal["start", "end", "spend", "by", "of"]
    value: Expression | None = None
    columns: tuple[Name, ...] = ()


class PlanningBlock(Node):
    name: Label
    clauses: tuple[Annotated[Assign | Plan | Clause, Field(discriminator="kind")], ...]

    def find_clause(self, kind: str) -> Clause | None:
        return next((x for x in self.clauses if isinstance(x, Clause) and x.kind == kind), None)


class Forecast(PlanningBlock):
    kind: Literal["forecast"] = "forecast"


class Decompose(PlanningBlock):
    kind: Literal["decompose"] = "decompose"


class Promotion(PlanningBlock):
    """Its assignments describe the rows as they would be without promotions."""

    kind: Literal["promotion"] = "promotion"


class ComparableRule(Node):
    kind: Literal["drivers", "adjust", "boundary", "match", "top", "learner"]
    columns: tuple[Name, ...] = ()
    value: Expression | None = None
    where: Expression | None = None


class Comparables(Node):
    kind: Literal["comparables"] = "comparables"
    price: Name
    identifier: Name
    rules: tuple[ComparableRule, ...]


Statement = Annotated[
    Data
    | Extends
    | Drop
    | Let
    | Keep
    | Holdout
    | Weights
    | SamplingWeights
    | Cluster
    | Split
    | Columns
    | Choice
    | Rank
    | BestWorst
    | Sales
    | Available
    | MarketSize
    | Outside
    | Reference
    | Family
    | Equation
    | Instrument
    | Pool
    | Prior
    | Param
    | Fix
    | Tie
    | Nests
    | Roles
    | Causes
    | Effect
    | Classes
    | Consumers
    | WtpSpace
    | Sample
    | Allow
    | Scenario
    | Optimize
    | Ask
    | Expect
    | Forecast
    | Decompose
    | Promotion
    | Comparables,
    Field(discriminator="kind"),
]
