"""Checks on the lines of an `optimize` block, other than `subject to`."""

from collections.abc import Iterator

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import get_literal_number
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec

type _Problem = tuple[Node, str, str]
"""A location, a message and a hint."""


def check_directives(spec: Spec, optimize: st.Optimize) -> Iterator[Diagnostic]:
    for check in (_check_objective, _check_prices, _check_assortment, _check_rivals):
        yield from (create_diagnostic("bad-scenario", *x) for x in check(spec, optimize))
    for kind in (st.Rivals, st.RemoveUpTo, st.AddUpTo):
        for line in [x for x in optimize.directives if isinstance(x, kind)][1:]:
            message = f"this `optimize` has two `{line.kind}` lines"
            yield create_diagnostic("duplicate-statement", line, message, "Keep one of them.")


def _check_objective(_: Spec, optimize: st.Optimize) -> Iterator[_Problem]:
    objectives = optimize.find_all(st.Objective)
    if len(objectives) != 1 or objectives[0].quantity.name not in ("profit", "revenue", "units"):
        hint = "Write `maximize profit`, `maximize revenue` or `maximize units`, once."
        yield optimize.name, "`optimize` needs one thing to maximize", hint
    decisions = st.Lever | st.ShelfPrice | st.RemoveUpTo | st.AddUpTo
    if not any(isinstance(line, decisions) for line in optimize.directives):
        message = "`optimize` needs bounds: without them, prices run off to absurd values"
        yield optimize.name, message, "Add `price within 15%`."


def _check_prices(_: Spec, optimize: st.Optimize) -> Iterator[_Problem]:
    for lever in optimize.find_all(st.Lever):
        if not 0 < (get_literal_number(lever.per_cent) or 0) < 100:
            yield lever.per_cent, "the bound must lie between 0% and 100%", "Try 15%."
    shelf_prices = optimize.find_all(st.ShelfPrice)
    for line in shelf_prices:
        if not 0 < line.lower.value <= line.upper.value:
            message = f"no positive price is between {line.lower.text} and {line.upper.text}"
            yield line, message, "Write the lower bound first, and above 0."
    for endings in optimize.find_all(st.Endings):
        if all(line.column.name != endings.column.name for line in shelf_prices):
            message = f"`ends in` needs shelf prices, and no `between` sets `{endings.column.name}`"
            yield endings, message, f"Add `{endings.column.name} between LOW and HIGH`."


def _check_assortment(spec: Spec, optimize: st.Optimize) -> Iterator[_Problem]:
    for line in (x for x in optimize.directives if isinstance(x, st.RemoveUpTo | st.AddUpTo)):
        if spec.layout is None:
            message = (
                f"`{line.kind}` changes what is on offer, and a regression has no alternatives"
            )
            yield line, message, "Use a `choice` or `sales` model."
        elif line.count.value < 1 or line.count.value % 1:
            yield line.count, f"`{line.kind}` needs a whole number of products", "Give 1 or more."


def _check_rivals(spec: Spec, optimize: st.Optimize) -> Iterator[_Problem]:
    for line in optimize.find_all(st.Rivals):
        mode, fraction = line.mode.name, line.fraction
        if mode not in ("fixed", "follow", "nash") or (mode == "follow") != (fraction is not None):
            hint = "Write `rivals fixed`, `rivals follow 0.5` or `rivals nash`."
            yield line, "this is not a response of rivals", hint
        elif fraction and fraction.value > 1:
            message = (
                f"rivals cannot follow by {fraction.text}, which is more than the whole change"
            )
            yield fraction, message, "Give a fraction from 0 to 1."
        elif mode == "nash" and spec.layout is None:
            message = "`rivals nash` needs competing alternatives, and a regression has none"
            yield line, message, "Use a `sales` model, or `rivals follow`."
