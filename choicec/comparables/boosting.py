"""Boosted trees on log10 price, and their cross-validated R²."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from choicec.comparables.encoding import FOLD_COUNT, FoldSplit, TargetEncoder
from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.dsl.ir.comparables_rules import Learner

if TYPE_CHECKING:
    import lightgbm

# One thread per booster, with folds and families in parallel, so trees ignore the core count.
FIXED_PARAMETERS = {
    "num_threads": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
}


def build_booster_parameters(learner: Learner, seed: int) -> dict[str, object]:
    bagging = {"subsample_freq": int(learner.subsample < 1), "seed": seed % 2**31}
    return {
        "objective": "l2",
        **FIXED_PARAMETERS,
        **bagging,
        **learner.model_dump(exclude={"n_estimators"}),
    }


def build_dataset(matrix: Floats, target: Floats) -> lightgbm.Dataset:
    import lightgbm

    # Without the filter, one binning serves every `min_child_samples`.
    binning = {"feature_pre_filter": False, "min_data_in_bin": 1, "seed": 0}
    return lightgbm.Dataset(matrix, target, params=FIXED_PARAMETERS | binning).construct()


def silence_thread_logging() -> None:
    """LightGBM keeps a log level for each thread, and sets it only when it reads parameters."""
    build_dataset(np.zeros((1, 1)), np.zeros(1))


def train_booster(matrix: Floats, target: Floats, learner: Learner, seed: int) -> lightgbm.Booster:
    import lightgbm

    booster = lightgbm.Booster(
        build_booster_parameters(learner, seed), build_dataset(matrix, target)
    )
    for _ in range(learner.n_estimators):
        booster.update()
    return booster


def predict_booster(booster: lightgbm.Booster, matrix: Floats, shap: bool = False) -> Floats:
    return np.asarray(booster.predict(matrix, pred_contrib=shap, num_threads=1), dtype=float)


def cross_validate(
    encoder: TargetEncoder,
    fit_predict: Callable[[FoldSplit, Floats], Floats],
    parallel: bool = True,
) -> float:
    """Return the cross-validated R² of `fit_predict`, which takes a split and its training
    targets and predicts its test rows.
    """
    target = encoder.log_price
    predicted = np.empty(len(target))

    def predict_fold(fold: int) -> None:
        split = encoder.build_split(fold)
        predicted[split.test_mask] = fit_predict(split, target[~split.test_mask])

    run_parallel_tasks(predict_fold, range(FOLD_COUNT), parallel)
    return float(1 - np.mean((target - predicted) ** 2) / target.var())


def compute_booster_r2(encoder: TargetEncoder, learner: Learner, seed: int) -> float:
    return cross_validate(
        encoder,
        lambda split, y: predict_booster(train_booster(split.train, y, learner, seed), split.test),
    )
