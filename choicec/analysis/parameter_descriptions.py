"""The interpretation of each parameter, as `explain` prints it."""

from choicec.compiler.design import Design
from choicec.compiler.likelihoods.regression.dispersion import find_family_parameter
from choicec.compiler.likelihoods.regression.families.beta import CONCENTRATION
from choicec.compiler.predictors.consumer_terms import list_demographic_terms
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.price_terms import get_log_argument_name
from choicec.compiler.predictors.redundancy.aliasing import get_omitted_columns
from choicec.compiler.predictors.rescaling import find_unscaled_variable
from choicec.compiler.predictors.term_coding import is_factor
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call
from choicec.dsl.ir.printing import format_term_name

_DESCRIPTION_BY_ROLE = {
    "lambda": "1 means no closer substitutes in the nest than outside; near 0, near-perfect ones.",
    "allocation": "The fraction of the alternative that belongs to this nest.",
    "cutpoint": "The value of the latent response at which the answer moves up one level.",
    "share": "The part of the people that the class holds.",
    "sd": "How much the coefficient differs between the levels (on the log scale, if signed).",
    "cor": "How two coefficients move together across the levels.",
    "effect": "Each level's whole coefficient, pulled towards the others where its data are weak.",
    "param": "Declared by `param`; it means what the expressions that use it make of it.",
}


def describe_parameter_block(design: Design, block: ParameterBlock) -> str:
    for effect in (e for g in design.predictors.groupings for e in g.effects if e.chains):
        descriptions = {
            effect.block: "The coefficient in each period, smoothed over its neighbours.",
            effect.sd: "The size of the coefficient's random change in one period.",
            effect.rho: "The fraction of a deviation that remains one period later.",
        }
        if block in descriptions:
            return descriptions[block]
    effects = (e for g in design.predictors.groupings for e in g.effects)
    if any(effect.loading and effect.loading[0] is block for effect in effects):
        return "How far the first stage's group effect follows that of the main equation."
    if block.role in _DESCRIPTION_BY_ROLE:
        return _DESCRIPTION_BY_ROLE[block.role]
    if block.role == "dispersion":
        # The sales families' `concentration` is the only one that no regression has.
        return (find_family_parameter(design.likelihoods, block.start) or CONCENTRATION).description
    predictors = design.predictors
    terms = predictors.main.terms + (predictors.total.terms if predictors.total else [])
    terms += predictors.scale.terms if predictors.scale else []
    term = next((term for term in terms if term.block is block), None)
    if block.name == "total:inclusive_value":
        return "0 means a better assortment only moves share; near 1, it mostly adds new volume."
    if any(block.name == other.name for other in list_demographic_terms(design.scope)):
        return "How far one unit of the demographic moves a consumer's coefficient."
    if term is None:
        return "Part of an equation beside the main one: a first stage, or class membership."
    omitted = get_omitted_columns(design.scope)
    names = set(block.names)
    is_affected = any(len(vector) > 1 and names & vector.keys() for vector in omitted.values())
    return _describe_term(design, term) + " The omitted columns are taken as 0." * is_affected


def _describe_predictor_scale(design: Design, term: PlannedTerm) -> tuple[str, str | None]:
    """Return the name of the predictor that holds `term`, and the quantity that it is the log
    of, if any.
    """
    if term.prefix == "scale":
        return "the log of the scale", "the scale"
    wtp_space = design.spec.find_first(st.WtpSpace)
    if wtp_space and term.name != wtp_space.price.name:
        return f"willingness to pay in units of {wtp_space.price.name}", None
    if term.prefix:
        return "log total units", "total units"
    scale = design.build_response_model().describe_predictor()
    return scale.phrase, scale.log_of


def _describe_term(design: Design, term: PlannedTerm) -> str:
    outcome, log_argument = _describe_predictor_scale(design, term)
    reference_clause = ", against the reference's" * (term.coefficient_kind == "chooser")
    if term.is_intercept:
        return f"The value of {outcome}{reference_clause}, with every term at 0."
    factors = term.term.factors
    numeric = [factor for factor in factors if not is_factor(design.scope, factor)]
    if not numeric:
        base = "" if term.full_rank_names else " over its reference level"
        return f"What this level of {term.term.name} adds to {outcome}{base}{reference_clause}."
    numeric_factor = numeric[0]
    level_clause = ", at this level" * (len(factors) > len(numeric))
    if len(numeric) > 1:
        return (
            f"What one unit more of the product {term.term.name} adds to "
            f"{outcome}{reference_clause}."
        )
    if isinstance(numeric_factor, Call) and numeric_factor.function in (
        "poly",
        "spline",
        "fourier",
    ):
        return (
            f"The weight of one column of the curve {format_term_name(numeric_factor)}; read them "
            "together."
        )
    if isinstance(numeric_factor, Call) and numeric_factor.function == "cross":
        other = (
            format_term_name(numeric_factor.arguments[0]) if numeric_factor.arguments else "value"
        )
        return f"What one unit more of the second product's {other} adds to the first's {outcome}."
    if scaled := find_unscaled_variable(design, numeric_factor):
        raw, size = format_term_name(scaled[0]), scaled[1]
        warning = " It is not an elasticity." * bool(get_log_argument_name(design.spec, scaled[0]))
        per_unit = f"divide by {size:.3g} for one unit"
        return f"What {size:.3g} more of {raw} adds to {outcome}; {per_unit}.{warning}"
    if (raw_name := get_log_argument_name(design.spec, numeric_factor)) and log_argument:
        return (
            f"An elasticity: the per cent change in {log_argument} for 1% more "
            f"{raw_name}{level_clause}."
        )
    if raw_name:
        return (
            f"1% more {raw_name} adds a hundredth of this to "
            f"{outcome}{reference_clause}{level_clause}."
        )
    unit = (
        "one year"
        if isinstance(numeric_factor, Call) and numeric_factor.function == "years"
        else f"one unit of {format_term_name(numeric_factor)}"
    )
    effect = (
        f"multiplies {log_argument} by exp of this" if log_argument else f"adds this to {outcome}"
    )
    return f"Each extra {unit.removeprefix('one ')} {effect}{reference_clause}{level_clause}."
