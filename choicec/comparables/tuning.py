"""Tunes the booster's hyperparameters by cross-validation, with a lasso and a random forest as
references.

Instead of a full grid search, the folds are boosted in lockstep with early stopping, which selects
the tree count, and the other hyperparameters are optimized by coordinate search.
"""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np

from choicec.comparables import boosting
from choicec.comparables.contracts import Family
from choicec.comparables.encoding import FOLD_COUNT, FoldSplit, TargetEncoder, assign_folds
from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import Labels
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.compiler.runtime.thread_pool import count_available_cores
from choicec.dsl.ir.comparables_rules import Learner

SEARCH_GRID: dict[str, tuple[float, ...]] = {
    "num_leaves": (2, 4, 8, 16, 32, 64, 128),
    "min_child_samples": (2, 5, 10, 20, 50, 100),
    "colsample_bytree": (0.5, 0.75, 1.0),
    "reg_lambda": (0.0, 10.0),
    "learning_rate": (0.05, 0.15),
}
_INITIAL_LEARNERS = (
    Learner(num_leaves=8, min_child_samples=20, learning_rate=0.15),
    Learner(num_leaves=4, min_child_samples=5, learning_rate=0.05, colsample_bytree=0.5),
)
_MULTISTART_CONTRACT_LIMIT = 1000
_MIN_IMPROVEMENT = 0.0005
_TREES_PER_STEP, _EARLY_STOPPING_STEPS, _MAX_TREES = 20, 2, 2000
_MAX_DUMMIES = 50
_MAX_FOREST_SAMPLES = 20_000


@dataclass(frozen=True)
class FamilyTuningResult:
    """The scores are cross-validated R² on the folds that `fit` uses."""

    family: Family
    learner: Learner
    r2: float
    current_r2: float
    references: dict[str, float]

    @property
    def winner(self) -> str:
        scores = {"booster": self.r2} | self.references
        return max(scores, key=scores.__getitem__)


def tune_family(family: Family, seed: int) -> FamilyTuningResult:
    encoder = TargetEncoder(family, assign_folds(len(family.contracts), seed))
    r2, learner = search_hyperparameters(encoder, seed)
    current = boosting.compute_booster_r2(encoder, family.learner, seed)
    if current >= r2:
        r2, learner = current, family.learner
    references = {
        "lasso": _compute_lasso_r2(encoder),
        "random_forest": _compute_forest_r2(encoder, seed),
    }
    return FamilyTuningResult(family, learner, r2, current, references)


def search_hyperparameters(encoder: TargetEncoder, seed: int) -> tuple[float, Learner]:
    """Run coordinate search over `SEARCH_GRID` from each initial learner, until no adjacent
    value improves R².
    """
    evaluate_learner = cache(_LearnerEvaluator(encoder, seed))

    def compute_score(learner: Learner) -> float:
        return evaluate_learner(learner)[0]

    # A small family's scores are noisy and cheap to compute, so it uses several starting points.
    starts = (
        _INITIAL_LEARNERS
        if len(encoder.folds) < _MULTISTART_CONTRACT_LIMIT
        else _INITIAL_LEARNERS[:1]
    )
    local_optima = []
    for best in starts:
        previous = None
        while best != previous:
            previous = best
            for name, grid_values in SEARCH_GRID.items():
                index = grid_values.index(getattr(best, name))
                adjacent_values = grid_values[max(index - 1, 0) : index + 2]
                candidate = max(
                    (best.model_copy(update={name: x}) for x in adjacent_values), key=compute_score
                )
                best = (
                    candidate
                    if compute_score(candidate) > compute_score(best) + _MIN_IMPROVEMENT
                    else best
                )
        local_optima.append(best)
    return evaluate_learner(max(local_optima, key=compute_score))


class _LearnerEvaluator:
    """Scores a learner at its best tree count. Each fold is binned once."""

    def __init__(self, encoder: TargetEncoder, seed: int) -> None:
        self._seed, target = seed, encoder.log_price
        self._total_sum_of_squares = float(target.var()) * len(target)
        self._folds = []
        for split in map(encoder.build_split, range(FOLD_COUNT)):
            train = boosting.build_dataset(split.train, target[~split.test_mask])
            self._folds.append((train, split.test, target[split.test_mask]))

    def __call__(self, learner: Learner) -> tuple[float, Learner]:
        import lightgbm

        parameters = boosting.build_booster_parameters(learner, self._seed)
        boosters = [lightgbm.Booster(parameters, train) for train, _, _ in self._folds]
        errors = [target.copy() for _, _, target in self._folds]

        def boost_fold(fold: int) -> None:
            boosting.silence_thread_logging()
            booster = boosters[fold]
            start_iteration = booster.current_iteration()
            for _ in range(_TREES_PER_STEP):
                booster.update()
            if booster.current_iteration() > start_iteration:
                test = self._folds[fold][1]
                errors[fold] -= booster.predict(
                    test, start_iteration=start_iteration, num_threads=1
                )

        scores: list[float] = []
        while len(scores) * _TREES_PER_STEP < _MAX_TREES:
            run_parallel_tasks(boost_fold, range(FOLD_COUNT))
            scores.append(
                1 - sum(float(error @ error) for error in errors) / self._total_sum_of_squares
            )
            previous_best = max(scores[:-_EARLY_STOPPING_STEPS], default=-np.inf)
            if max(scores[-_EARLY_STOPPING_STEPS:]) < previous_best + _MIN_IMPROVEMENT:
                break
        tree_count = (int(np.argmax(scores)) + 1) * _TREES_PER_STEP
        return max(scores), learner.model_copy(update={"n_estimators": tree_count})


def _compute_lasso_r2(encoder: TargetEncoder) -> float:
    """Return the cross-validated R² of a lasso on dummies of low-cardinality categories, and on
    numbers and their logarithms.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LassoCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    encoded_columns, derived = [], [np.empty((len(encoder.folds), 0))]
    for index, name in enumerate(encoder.names):
        column = encoder.contracts.drivers[name]
        if isinstance(column, Labels) and len(column.levels) <= _MAX_DUMMIES:
            derived.append(np.eye(len(column.levels))[column.codes])
            continue
        encoded_columns.append(index)
        if not isinstance(column, Labels) and column.min() > 0:
            derived.append(np.log(column)[:, None])
    derived_features = np.hstack(derived)

    def fit_predict(split: FoldSplit, target: Floats) -> Floats:
        model = make_pipeline(StandardScaler(), LassoCV(cv=3, tol=1e-3))
        model.fit(
            np.hstack([split.train[:, encoded_columns], derived_features[~split.test_mask]]), target
        )
        return np.asarray(
            model.predict(
                np.hstack([split.test[:, encoded_columns], derived_features[split.test_mask]])
            )
        )

    with warnings.catch_warnings():
        # The smallest penalties of the path converge slowly, and the held-out score judges them.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return boosting.cross_validate(encoder, fit_predict, parallel=False)


def _compute_forest_r2(encoder: TargetEncoder, seed: int) -> float:
    from sklearn.ensemble import RandomForestRegressor

    def fit_predict(split: FoldSplit, target: Floats) -> Floats:
        forest = RandomForestRegressor(
            n_estimators=100,
            min_samples_leaf=3,
            max_features=0.6,
            max_samples=min(len(target), _MAX_FOREST_SAMPLES),
            random_state=seed % 2**31,
            n_jobs=count_available_cores(),
        )
        return np.asarray(forest.fit(split.train, target).predict(split.test))

    return boosting.cross_validate(encoder, fit_predict, parallel=False)
