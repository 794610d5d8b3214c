"""A scaled utility as a function of the data's tensors."""

from collections.abc import Sequence
from dataclasses import replace

from choicec.compiler.backends.pymc.tensor_design import DesignConverter, TensorFunction
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.scaled_logit.scaling import UtilityScaling
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.dsl.ir.formulas import expand_formula


def convert_scaled_utility(
    converter: DesignConverter, fitted: UtilityScaling, offsets: list[IndexedColumn]
) -> Predictor:
    """Return the utility as one offset by row. `offsets` are its own, already converted."""
    predictors, rows, spec = (
        converter.rows.predictors,
        converter.rows.scope.rows,
        converter.fitted.spec,
    )
    labels = {term.class_label for term in fitted.utility.terms}
    utility = predictors.main.select_terms(lambda term: term.class_label in labels)
    price_keys = fitted.price_term.keys if fitted.price_term else None
    log_scale = predictors.scale or Predictor([], [], [])
    scale_offsets = expand_formula(spec.scale.parts[0]).offsets if spec.scale else ()
    scaling = UtilityScaling(
        utility=replace(utility, offsets=offsets),
        availability=[],
        log_scale=replace(
            log_scale,
            offsets=converter.convert_predictor(
                Predictor([], [], []), [(x, rows.inside) for x in scale_offsets]
            ).offsets,
        ),
        price_term=next((term for term in utility.terms if term.keys == price_keys), None),
    )

    def convert_columns(predictor: Predictor) -> list[IndexedColumn]:
        return converter.convert_predictor(predictor, []).common + predictor.offsets

    def sum_columns(columns: Sequence[IndexedColumn]) -> Symbolic:
        total = converter.parameters.build_linear_predictor([], len(rows))
        for column in columns:
            unit_column = IndexedColumn(None, column.index)
            addend = converter.parameters.build_linear_predictor([unit_column], len(rows))
            if column.values is not None:
                tensor = converter.result.get_tensor(column.values)
                addend = TensorFunction(len(rows), (addend,), tensor.__mul__)
            total += addend
        return total

    value = scaling.build_columns(rows, convert_columns).build_utility(sum_columns)
    return Predictor(
        utility.terms, [], [IndexedColumn(None, converter.parameters.add_derived(value))]
    )
