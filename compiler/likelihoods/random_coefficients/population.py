"""The consumers of each market, as arrays: the agent table crossed with an integration rule."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtri

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import find_label, rank_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.consumer_terms import AgentTable, get_agent_table
from choicec.dsl import limits
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.registry.settings import parse_consumer_options

_DEFAULT_POINTS = {0: 1, 1: 15, 2: 9, 3: 7, 4: 5}
"""By the number of random coefficients. More than these use quasi-random draws."""
_DEFAULT_DRAWS = 512


@dataclass(frozen=True)
class Population:
    """Arrays are by [population, consumer]. Smaller populations are padded with weight 0."""

    by_market: Ints
    weights: Floats
    nodes: list[Floats]
    """For each random coefficient."""
    demographics: dict[str, Floats]
    has_written_nodes: bool

    def find_symmetric_nodes(self) -> Bools:
        """Return whether negating each of `nodes` leaves every population as it is.

        That compares the populations' characteristic functions, at one arbitrary argument.
        """
        columns = np.array([*self.nodes, *self.demographics.values()])
        scales = np.maximum(np.abs(columns).max(axis=(1, 2)), 1e-300)
        phases = columns * (np.sqrt(np.arange(2, len(columns) + 2)) / scales)[:, None, None]
        waves = self.weights * np.exp(1j * phases.sum(axis=0))
        differences = (waves * np.expm1(-2j * phases[: len(self.nodes)])).sum(axis=2)
        return np.asarray(np.abs(differences).max(axis=1, initial=0) < 1e-7)


def build_population(scope: ExpressionEvaluator, dimension: int) -> Population:
    """`dimension` is the number of random coefficients."""
    agents = get_agent_table(scope)
    members = np.array(agents["populations"])
    slots = rank_within_groups(members)
    shape = len(agents["labels"]), int(slots.max()) + 1
    rule_nodes, rule_weights = map(
        np.array,
        scope.state.get_or_compute(
            "integration rule", lambda: _build_rule(scope, agents, dimension, shape[1])
        ),
    )
    copy_count = len(rule_weights) // shape[1]

    def tabulate(values: list[float]) -> Floats:
        table = np.zeros(shape)
        table[members, slots] = values
        return table.repeat(copy_count, axis=1)

    weights = tabulate(agents["weights"]) * rule_weights
    generated = [np.broadcast_to(column, weights.shape) for column in rule_nodes]
    return Population(
        by_market=_match_markets(scope, agents),
        weights=weights / weights.sum(axis=1, keepdims=True),
        nodes=list(map(tabulate, agents["nodes"])) or generated,
        demographics={name: tabulate(x) for name, x in agents["demographics"].items()},
        has_written_nodes=bool(agents["nodes"]),
    )


def _build_rule(
    scope: ExpressionEvaluator, agents: AgentTable, dimension: int, agent_count: int
) -> tuple[list[list[float]], list[float]]:
    """Return standard normal nodes by [dimension, consumer], and weights by consumer.

    Each of a population's `agent_count` agents has an equal run of consumers.
    """
    statement, options = scope.spec.find_all(st.Consumers)[0], parse_consumer_options(scope.spec)
    if agents["nodes"] or not dimension:
        if options.points or options.draws:
            message = "`points` and `draws` generate nodes, and this model needs none"
            hint = "Remove the option, or the file's `nodes` columns."
            raise create_error("bad-option", statement, message, hint)
        return [], [1.0] * agent_count
    points = options.points
    if not (points or options.draws) and agent_count == 1:
        points = _DEFAULT_POINTS.get(dimension)
    pair_count = -(-(options.draws or _DEFAULT_DRAWS) // (2 * agent_count))
    consumer_count = agent_count * (points**dimension if points else 2 * pair_count)
    if consumer_count > limits.MAX_CONSUMERS:
        message = (
            f"each market would have {consumer_count:,} consumers, and the limit is "
            f"{limits.MAX_CONSUMERS:,}"
        )
        raise create_error("limit", statement, message, "Use fewer `points`, or use `draws`.")
    if points:
        nodes, weights = np.polynomial.hermite_e.hermegauss(points)
        grid = np.tile(list(product(range(points), repeat=dimension)), (agent_count, 1))
        return nodes[grid].T.tolist(), weights[grid].prod(axis=1).tolist()
    from scipy.stats import qmc

    half = ndtri(qmc.Halton(dimension, rng=0).random(agent_count * pair_count))
    half /= np.sqrt((half**2).mean(axis=0))
    antithetic = np.stack([half, -half], axis=1).reshape(-1, dimension)
    return antithetic.T.tolist(), [1.0] * consumer_count


def _match_markets(scope: ExpressionEvaluator, agents: AgentTable) -> Ints:
    """Return the population of each case, by the `per` columns that the agent table has."""
    rows = scope.rows
    columns = []
    for index, name in enumerate(agents["keys"]):
        key, levels = rows.keys[name], list(dict.fromkeys(x[index] for x in agents["labels"]))
        # A label such as `01` also matches the number 1.
        valid_levels = set(levels)
        codes = (None if x in valid_levels else find_label(x, levels) for x in key.levels)
        texts = [
            x if code is None else levels[code] for x, code in zip(key.levels, codes, strict=True)
        ]
        columns.append([texts[code] for code in key.codes[rows.source[rows.case_starts]]])
    index_of = {tuple(labels): index for index, labels in enumerate(agents["labels"])}
    markets = zip(*columns, strict=True) if columns else [()] * rows.case_count
    populations = np.array([index_of.get(labels, -1) for labels in markets], dtype=np.int64)
    if len(missing := np.flatnonzero(populations < 0)):
        statement = scope.spec.find_all(st.Consumers)[0]
        message = f"{statement.path} has no consumers for {rows.describe_cases(missing)}"
        hint = "Add their rows. Without a `per` column, the same rows serve all of its values."
        raise create_error("unknown-label", statement, message, hint)
    return populations
