"""Wilkinson's algebra: a formula's right side to its list of terms, in R's order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

from choicec.dsl import limits
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir.expressions import (
    Bar,
    Call,
    Chain,
    Expression,
    Map,
    Name,
    Number,
    Unary,
    get_literal_number,
)
from choicec.dsl.ir.parameter_references import ParameterKey, create_key
from choicec.dsl.ir.printing import COMPARATORS, format_expression, format_term_name


@dataclass(frozen=True)
class Term:
    """A product of factors. With none, it is the intercept."""

    factors: tuple[Expression, ...] = ()

    @property
    def name(self) -> str:
        return ":".join(map(format_term_name, self.factors)) or "intercept"

    @property
    def key(self) -> ParameterKey:
        return create_key(*(map(format_term_name, self.factors) if self.factors else ["intercept"]))


@dataclass(frozen=True)
class GroupTerm:
    """`(formula | a/b)`: `hierarchy` holds the columns of each level, outermost first."""

    formula: Formula
    hierarchy: tuple[tuple[Expression, ...], ...]
    correlated: bool
    node: Bar


@dataclass(frozen=True)
class Formula:
    intercept: bool
    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    offsets: tuple[Expression, ...]


_Terms = list[frozenset[int]]
"""Each term as a set of factor indexes, assigned in order of first appearance."""


def expand_formula(formula: Expression) -> Formula:
    return _FormulaExpander(formula).build_formula()


def find_full_rank_factors(
    terms: Iterable[Term], is_factor: Callable[[Expression], bool], intercept: bool
) -> list[set[str]]:
    """For each term, the factors that keep their reference level, by R's rule.

    A factor drops that level when the term without it is part of an earlier term.
    """
    earlier: list[frozenset[str]] = [frozenset()]
    result = []
    for term in terms:
        names = term.key.factors
        factors = [format_term_name(factor) for factor in term.factors if is_factor(factor)]
        full = {name for name in factors if not any(names - {name} <= seen for seen in earlier)}
        if factors and not intercept:
            full.add(factors[0])
            intercept = True
        earlier.append(names)
        result.append(full)
    return result


class _FormulaExpander:
    def __init__(self, root: Expression) -> None:
        self._root = root
        self._factor_indexes: dict[str, int] = {}
        self._factors: list[Expression] = []
        self._intercept = True

    def build_formula(self) -> Formula:
        terms, groups, offsets = [], [], []
        for indexes in sorted(self._expand_node(self._root, 1), key=len):
            factors = tuple(self._factors[index] for index in sorted(indexes))
            match factors:
                case (Bar() as bar,):
                    groups.extend(_expand_group_terms(bar))
                case (Call(function="offset") as offset,):
                    offsets.append(offset)
                case (Name() | Call() | Map() | Unary() | Chain(),) | (_, _, *_):
                    terms.append(Term(_validate_interaction(factors)))
                case _:
                    raise ValueError(f"unexpected factors in a formula term: {factors}")
        return Formula(self._intercept, tuple(terms), tuple(groups), tuple(offsets))

    def _expand_node(self, node: Expression, sign: int) -> _Terms:
        match node:
            case Number(value=0 | 1):
                self._intercept = (node.value == 1) == (sign > 0)
                return []
            case Unary(operator="-", operand=operand):
                self._expand_node(operand, -sign)
                return []
            case Chain(operators=("^",), operands=(base, power)):
                return self._expand_power(self._expand_node(base, sign), power)
            case Chain(operators=(first, *_)) if first in "+-*/:":
                return self._expand_chain(node, sign)
            case Name() | Call() | Bar() | Map() | Unary():
                return [self._register_factor(node)]
            case Chain(operators=(first, *_)) if first in (*COMPARATORS, "in", "and", "or"):
                if node is not self._root or not _contains_sum(node):
                    return [self._register_factor(node)]
        hint = "Wrap arithmetic and conditions in `I(...)`, as in `I(price / 100)`."
        raise create_error(
            "bad-formula", node, f"`{format_expression(node)}` is not a term of a formula", hint
        )

    def _register_factor(self, node: Expression) -> frozenset[int]:
        index = self._factor_indexes.setdefault(format_expression(node), len(self._factors))
        if index == len(self._factors):
            self._factors.append(node)
        return frozenset([index])

    def _expand_chain(self, chain: Chain, sign: int) -> _Terms:
        if chain.operators[0] not in "+-":
            for operand in chain.operands:
                if isinstance(operand, Number):
                    message = (
                        f"in a formula, `{format_expression(chain)}` crosses terms and does no "
                        "arithmetic"
                    )
                    raise create_error(
                        "bad-formula", chain, message, f"Write `I({format_expression(chain)})`."
                    )
        terms = dict.fromkeys(self._expand_node(chain.operands[0], sign))
        for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
            right = self._expand_node(operand, -sign if operator == "-" else sign)
            if operator == "-":
                for term in right:
                    terms.pop(term, None)
            elif operator == ":":
                terms = dict.fromkeys(self._cross_terms(list(terms), right))
            elif operator == "*":
                terms.update(dict.fromkeys(right + self._cross_terms(list(terms), right)))
            elif operator == "/":
                outer = reduce(frozenset.union, terms, frozenset[int]())
                terms.update(dict.fromkeys(self._cross_terms([outer], right)))
            elif operator == "+":
                terms.update(dict.fromkeys(right))
            else:
                raise ValueError(f"`{operator}` is not a formula operator")
            if len(terms) > limits.MAX_FORMULA_TERMS:
                raise self._create_limit_error()
        return list(terms)

    def _expand_power(self, base: _Terms, power: Expression) -> _Terms:
        order = get_literal_number(power)
        if order is None or order < 1 or not order.is_integer():
            hint = "For arithmetic, write `I(x^0.5)`."
            raise create_error("bad-formula", power, "a formula's power must be 1, 2, 3, ...", hint)
        if len(base) == 1 and order > 1:
            name = ":".join(format_expression(self._factors[index]) for index in sorted(base[0]))
            message = f"in a formula, `{name}^{format_expression(power)}` is just `{name}`"
            raise create_error(
                "bad-formula", power, message, f"Write `I({name}^{format_expression(power)})`."
            )
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = self._cross_terms(base, terms)
        return terms

    def _cross_terms(self, left: _Terms, right: _Terms) -> _Terms:
        terms: dict[frozenset[int], None] = {}
        for term in left:
            terms.update(dict.fromkeys(term | other for other in right))
            if len(terms) > limits.MAX_FORMULA_TERMS:
                raise self._create_limit_error()
        return list(terms)

    def _create_limit_error(self) -> SpecError:
        message = f"the formula expands to more than {limits.MAX_FORMULA_TERMS:,} terms"
        return create_error("limit", self._root, message, "Ask for fewer interactions.")


def _contains_sum(condition: Chain) -> bool:
    """Return whether `condition` has a sum as an operand: `y ~ a + b > 3` parses as one
    condition, which is never intended.
    """
    return any(
        isinstance(operand, Chain) and (operand.operators[0] in "+-" or _contains_sum(operand))
        for operand in condition.operands
    )


def _validate_interaction(factors: tuple[Expression, ...]) -> tuple[Expression, ...]:
    for factor in factors:
        if isinstance(factor, Bar) or (isinstance(factor, Call) and factor.function == "offset"):
            message = f"`{format_expression(factor)}` cannot be part of an interaction"
            raise create_error("bad-formula", factor, message, "Add it to the formula with `+`.")
    return factors


def _expand_group_terms(bar: Bar) -> list[GroupTerm]:
    formula = expand_formula(bar.terms)
    if formula.groups or formula.offsets or not (formula.intercept or formula.terms):
        message = "the left of `|` must hold an intercept or plain terms"
        raise create_error("bad-formula", bar.terms, message, "Write it as `(1 + x | group)`.")
    grouping = expand_formula(bar.group)
    if grouping.groups or grouping.offsets or not grouping.terms:
        message = "the right of `|` must name the groups"
        raise create_error("bad-formula", bar.group, message, "Write `g`, `a/b` or `a:b`.")
    hierarchies: list[list[Term]] = []
    for term in grouping.terms:
        if hierarchies and hierarchies[-1][-1].key.factors < term.key.factors:
            hierarchies[-1].append(term)
        else:
            hierarchies.append([term])
    return [
        GroupTerm(formula, tuple(level.factors for level in levels), bar.correlated, bar)
        for levels in hierarchies
    ]
