"""Checks on `scale ~ terms` and `wtp_space`."""

from collections.abc import Iterator

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.parameter_references import create_key, parse_reference
from choicec.dsl.ir.spec import Spec, get_equation_owner


def check_utility_scaling(spec: Spec) -> Iterator[Diagnostic]:
    scale, wtp_space = spec.scale, spec.find_first(st.WtpSpace)
    if spec.kind != "choice" or not (scale or wtp_space):
        return
    for instrument in spec.find_all(st.Instrument):
        message = "`instrument` cannot be combined with `scale` or `wtp_space`"
        hint = "Fit the first stage alone, and add its residual as a term."
        yield create_diagnostic("not-supported", instrument, message, hint)
    if scale:
        yield from _check_scale(spec, scale)
    if wtp_space:
        name, parts = wtp_space.price.name, expand_formula_parts(spec)
        keys = {term.key for part in parts if part.kind == "generic" for term in part.formula.terms}
        if create_key(name) not in keys:
            message = f"`{name}` is not a term of the utility with a generic coefficient"
            hint = f"Write `utility ~ {name} + ...`. Its coefficient converts money to utility."
            yield create_diagnostic("unknown-parameter", wtp_space.price, message, hint)


def _check_scale(spec: Spec, scale: st.Equation) -> Iterator[Diagnostic]:
    for equation in spec.equations:
        if get_equation_owner(equation) == "scale":
            message = "there is already a formula for `scale`"
            yield create_diagnostic(
                "duplicate-statement", equation, message, "Keep one of the two."
            )
    formula = expand_formula(scale.parts[0])
    intercept_pools = [
        pool
        for pool in spec.find_all(st.Pool)
        if create_key("scale", "intercept") in (parse_reference(x).key for x in pool.terms)
    ]
    for pool in (pool for pool in intercept_pools if pool.mode.function == "none"):
        message = "`scale` has no intercept, since it would duplicate the utility's coefficients"
        yield create_diagnostic("bad-pooling", pool, message, "Write `scale ~ C(group)`.")
    if not (formula.terms or formula.groups or formula.offsets or intercept_pools):
        message = "`scale` has no intercept, so this formula is empty"
        yield create_diagnostic("bad-formula", scale, message, "Write `scale ~ C(group)`.")
