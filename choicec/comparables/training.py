"""Trains one family's price model: driver weights, cross-validated R² and price corrections."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from choicec.comparables import boosting
from choicec.comparables.contracts import Family
from choicec.comparables.corrections import PiecewiseLinear, fit_curves
from choicec.comparables.encoding import TargetEncoder, assign_folds
from choicec.comparables.feature_space import fit_normal_scores, needs_one_hot
from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import Labels
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir.comparables_rules import ComparablesRules

LOW_R2, HIGH_R2 = 0.4, 0.9
PROBES = ("normal", "gamma", "uniform")
PROBE_MARGIN = 1.5
"""Without a margin, one useless column in four would beat all three probes by luck."""


@dataclass(frozen=True)
class TrainedPriceModel:
    folds: Ints
    r2: float
    """Cross-validated, of log10 price; NaN when there is nothing to learn."""
    shap_rows: Ints
    """The contracts whose SHAP values were computed."""
    shap: Floats
    """Those contracts by the drivers that vary and then the probes, in log10 price."""
    curves: dict[str, PiecewiseLinear]
    booster: str
    """In LightGBM's text form."""
    scales: dict[str, PiecewiseLinear] = field(default_factory=dict)
    """The maps to normal scores of the numeric drivers that are compared by those."""
    one_hot: tuple[str, ...] = ()
    """The categories that are compared by equality, and not by their level effects."""

    @cached_property
    def importances(self) -> Floats:
        """The mean absolute SHAP value of each column."""
        importances: Floats = np.abs(self.shap).mean(axis=0)
        return importances

    @property
    def weights(self) -> Floats:
        """The normalized importances of the non-constant drivers; uniform if the trees use none."""
        return normalize_weights(self.importances[: -len(PROBES)])

    @property
    def probe_importance(self) -> float:
        return float(self.importances[-len(PROBES) :].max())

    @property
    def beats_probes(self) -> list[bool]:
        threshold = PROBE_MARGIN * self.probe_importance
        return [bool(importance > threshold) for importance in self.importances[: -len(PROBES)]]


def normalize_weights(importances: Floats) -> Floats:
    shares = importances if importances.any() else np.ones(len(importances))
    return shares / (shares.sum() or 1)


def is_trainable(family: Family) -> bool:
    return bool(family.varying_drivers) and bool(np.ptp(np.log10(family.contracts.price)) > 0)


def train_price_model(family: Family, rules: ComparablesRules, seed: int) -> TrainedPriceModel:
    contract_count = len(family.contracts)
    encoder = TargetEncoder(family, assign_folds(contract_count, seed))
    rng = np.random.default_rng([seed, 1])
    # TreeSHAP costs more than the fit, and a mean over a sample of this size is as good.
    shap_rows = np.sort(
        rng.permutation(contract_count)[: math.ceil(20 * math.sqrt(contract_count))]
    )
    if not is_trainable(family):
        zero_shap = np.zeros((len(shap_rows), len(family.varying_drivers) + len(PROBES)))
        return TrainedPriceModel(encoder.folds, math.nan, shap_rows, zero_shap, {}, "")
    probes = (
        rng.normal(size=contract_count),
        rng.gamma(2, size=contract_count),
        rng.uniform(size=contract_count),
    )
    matrix = np.column_stack([encoder.build_features(), *probes])
    booster = boosting.train_booster(matrix, encoder.log_price, family.learner, seed)
    shap = boosting.predict_booster(booster, matrix[shap_rows], shap=True)[:, :-1]
    scales, one_hot = {}, []
    for name, effects in zip(family.varying_drivers, shap.T, strict=False):
        column = family.contracts.drivers[name]
        if not isinstance(column, Labels):
            if curve := fit_normal_scores(column, shap_rows, effects):
                scales[name] = curve
        elif needs_one_hot(column.codes[shap_rows], len(column.levels), effects):
            one_hot.append(name)
    return TrainedPriceModel(
        folds=encoder.folds,
        r2=boosting.compute_booster_r2(encoder, family.learner, seed),
        shap_rows=shap_rows,
        shap=shap,
        curves=fit_curves(encoder, rules, encoder.encode_out_of_fold()),
        booster=booster.model_to_string(),
        scales=scales,
        one_hot=tuple(one_hot),
    )


def check_price_model(
    family: Family, rules: ComparablesRules, price_model: TrainedPriceModel
) -> Iterator[Diagnostic]:
    price = rules.block.price
    if math.isnan(price_model.r2):
        cause = "every price is the same" if family.varying_drivers else "every driver is constant"
        message = f"{cause}, so there is nothing to learn and the drivers count equally"
        yield create_diagnostic("low-r2", price, message, "Check the data.")
        return
    score = f"cross-validated R² is {price_model.r2:.2f}"
    if price_model.r2 < LOW_R2:
        message = f"{score}, below {LOW_R2}: drivers are missing, or prices are idiosyncratic"
        hint = "Add the columns that sellers price by; until then, treat the peers as rough."
        yield create_diagnostic("low-r2", price, message, hint)
    elif price_model.r2 > HIGH_R2:
        message = f"{score}, above {HIGH_R2}: suspect leakage or overfitting"
        hint = "Look for a driver that is computed from price, and for repeated contracts."
        yield create_diagnostic("high-r2", price, message, hint)
    for name, beats_probes in zip(family.varying_drivers, price_model.beats_probes, strict=True):
        if not beats_probes:
            message = f"`{name}` does not clearly beat the random probe columns"
            hint = "Remove it, unless it matters in other families."
            yield create_diagnostic("weak-driver", rules.drivers[name], message, hint)
