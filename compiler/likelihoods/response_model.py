"""The interfaces through which analysis predicts, simulates and describes any kind of model.

Each kind implements them in its `predict.py`. Throughout, `reported` holds draws of a design's
reported parameters, and `draws` the same draws in the columns of the fit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.prediction.inverse_transform import build_outcome_transform

if TYPE_CHECKING:
    from choicec.compiler.data.values import Labels
    from choicec.compiler.prediction.inverse_transform import OutcomeTransform
    from choicec.compiler.prediction.noise import Noise
    from choicec.compiler.prediction.residuals import FittedResiduals, PointEstimate
    from choicec.compiler.predictors.nest_tree import NestTree


@dataclass(frozen=True)
class Prediction:
    """One draw's predictions."""

    parameters: Floats
    rate: Floats
    """By row: a probability, or the mean of a regression's quantity."""
    linear: Floats
    """A regression's predictor by row, or the tree's inclusive value by case."""
    volume: Floats | None = None
    """By case, when a `total` equation predicts it."""
    classes: tuple[tuple[Floats, Prediction], ...] = ()
    """For each latent class, its probability by individual and its prediction."""
    price: Floats | None = None
    """By row, where the draw determines it, as in an equilibrium."""
    cost: Floats | None = None

    def compute_rates(self, case: Ints) -> Floats:
        """Return `rate` times any predicted `volume`. `case` is by row."""
        return self.rate if self.volume is None else self.rate * self.volume[case]


@dataclass(frozen=True)
class Conditioning:
    """How the rows of a response model relate to those of a fit."""

    residuals: FittedResiduals
    origins: Ints | None
    """Each row's fitted row, or -1 if a scenario added it. None in new data."""
    cases: Ints | None
    """Each case's fitted case."""
    keep_shocks: bool
    """Whether fitted rows keep their demand shocks, so that their baseline is as observed."""
    is_calibrated: bool
    """Whether means and noise follow the fitted residuals, and not only the family."""

    def compute_control_shocks(self, draws: Floats) -> Floats | None:
        """Return what the first stages' residuals add to the predictor, if they are known."""
        controls = self.residuals.design.controls
        if self.origins is None or not controls:
            return None
        return self.residuals.compute_shocks(controls, draws, self.origins)


@dataclass(frozen=True)
class Observations:
    """The outcome as ArviZ takes it, with a leading dimension of likelihood terms."""

    coords: dict[str, Array]
    values: Array
    sample: Callable[[Iterable[Floats], np.random.Generator], Array]
    """Maps batches of `reported` to a replicate of `values` for each draw."""


@dataclass(frozen=True)
class PredictorScale:
    equation: str
    """What the linear predictor equals, as the left side of an equation."""
    phrase: str
    """The same within a sentence."""
    log_of: str | None = None
    """The quantity whose log it is, if any."""


type PeriodModel = Callable[[Ints, Floats, Floats], Floats]
"""Maps one period's rows, and the corrections to their predictor and to that of `total`, to their
outcomes. Arrays are [draw, row]."""


@dataclass(frozen=True)
class OutcomeHistory:
    """What a `Trajectory` needs of rows whose predictor reads a lag of the outcome."""

    periods: list[Ints]
    simulate_periods: Callable[[Floats, PeriodModel], Floats]
    """Maps the parameters by draw to the correction to each row's predictor, by [draw, row]."""
    observed: Floats
    """The baseline's left side or units by row, or NaN."""
    origins: Ints
    """Each row's row in the baseline, or -1."""
    volumes: Floats
    """By case. They multiply any volume that `total` predicts."""
    baseline_volumes: Floats
    baseline_case: Ints
    estimate: Floats | None
    """In new data, the point estimate as one row of `reported`."""


class Trajectory(Protocol):
    """Simulates a lagged outcome forwards, for a chunk of draws at once.

    The lag of an observed row is its outcome plus the scenario's effect on that row. The lag of any
    other row is its prediction or, in a predictive draw, its sampled outcome.
    """

    def simulate_paths(
        self, static: Sequence[Prediction], baseline: Sequence[Prediction] | None
    ) -> list[Prediction]:
        """Correct `static`, which has the table's lags. A scenario also gives its `baseline`."""

    def propagate_draws(
        self, static: Sequence[Prediction], paths: Sequence[Prediction], outcomes: Floats
    ) -> Floats:
        """Return `outcomes`, drawn around `paths`, after those of unobserved rows reach lags."""


class ResponseModel(ABC):
    """The outcome's distribution in each row of `design`. Construction does no work on the rows."""

    design: Design
    conditioning: Conditioning | None = None
    is_anchored = False
    """Whether the baseline is the observed outcome in every draw."""
    is_score = False
    """Whether the outcome is a number assigned to a level, whose sum does not count units."""
    has_predictive_density = True
    """False if the likelihood is not a density of the outcome, which rules out comparisons."""

    @property
    @abstractmethod
    def transform(self) -> OutcomeTransform:
        """From the outcome to the left side of the equation."""

    @property
    @abstractmethod
    def is_discrete(self) -> bool: ...

    @property
    @abstractmethod
    def observed(self) -> Floats:
        """The left side by row."""

    def read_outcome(self, scope: ExpressionEvaluator) -> Floats:
        """Return a regression's outcome in the rows of `scope`, in the units that it predicts."""
        left_side = scope.require_numbers(scope.spec.equations[0].left)
        return build_outcome_transform(scope).invert_left_side(left_side)

    @property
    def trials(self) -> Floats:
        return np.ones(len(self.design.index))

    @property
    def term_rows(self) -> Ints:
        """A row for each term of the likelihood."""
        return self.design.scope.rows.case_starts

    @property
    def individuals(self) -> Labels | None:
        """By row, the individual whose cases share coefficients."""
        return self.design.predictors.person

    @property
    def latent_size(self) -> int:
        """A bound on the number of values that `infer_latent` returns for each draw."""
        return 0

    def condition_on(self, conditioning: Conditioning) -> ResponseModel:
        """Return the model of these rows, given what the fitted rows show."""
        self.conditioning = conditioning
        return self

    @abstractmethod
    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        """Return the `latent` that the fitted rows imply: demand shocks or class probabilities."""

    @abstractmethod
    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        """Yield a prediction for each draw."""

    def build_prediction(self, parameters: Floats, linear: Floats) -> Prediction:
        """Return one draw's prediction from `linear`, if each row depends on its own predictor
        alone. Under `is_anchored`, `linear` is the change from the fitted row's predictor.
        """
        raise NotImplementedError(f"{type(self).__name__} has no row-wise linear predictor")

    def compute_sums(
        self, aggregation: sparse.coo_array, reported: Floats, latent: Floats | None
    ) -> Floats:
        """Return `aggregation @ prediction.compute_rates(...)` for each draw."""
        by_row, case = aggregation.tocsr(), self.design.scope.rows.case
        predictions = self.predict_mean(reported, latent)
        return np.array([by_row @ prediction.compute_rates(case) for prediction in predictions])

    @abstractmethod
    def get_statistics(self, prediction: Prediction) -> dict[str, Floats]:
        """Return the columns of `predict`, by name. The first is the main one."""

    def predict_categories(self, prediction: Prediction) -> Floats:
        """Return probabilities by [category, row], if the likelihood has `category_codes`."""
        return np.array([1 - prediction.rate, prediction.rate])

    @abstractmethod
    def sample_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw the left side by row from the family. `volumes` are each case's total units."""

    def simulate_columns(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> dict[str, Array]:
        """As `sample_outcome`, as the data's columns by name."""
        layout, left_side = self.design.spec.layout, self.sample_outcome(prediction, volumes, rng)
        name = layout.outcome.name if layout else self.transform.name
        return {name: self.transform.invert_left_side(left_side)}

    @property
    def response_codes(self) -> Floats:
        """By row, a number that differs wherever the response does."""
        return self.transform.invert_left_side(self.observed)

    def sample_calibrated_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator, noise: Noise
    ) -> Floats:
        """As `sample_outcome`, with errors of the size and dependence that `noise` gives."""
        return self.sample_outcome(prediction, volumes, rng)

    def restrict_to_support(self, outcomes: Floats, rng: np.random.Generator) -> Floats:
        """Return `outcomes` as values that the left side can take, rounded without bias."""
        return np.floor(outcomes + rng.random(outcomes.shape)) if self.is_discrete else outcomes

    def compute_log_jacobian(self) -> Floats:
        """Return by term what converts the log density of the left side to that of the outcome."""
        return self.transform.compute_log_jacobian(self.observed[self.term_rows])

    @abstractmethod
    def build_residuals(self, estimate: PointEstimate) -> FittedResiduals:
        """`design` must be the fitted one."""

    @abstractmethod
    def build_trajectory(self, history: OutcomeHistory) -> Trajectory: ...

    @abstractmethod
    def build_observations(self, repeats: Ints) -> Observations:
        """`repeats` is the number of copies of each term of the likelihood."""

    @abstractmethod
    def describe_model(self) -> str:
        """Return the kind and size of the model, in one line."""

    @abstractmethod
    def describe_predictor(self) -> PredictorScale: ...

    @property
    def demand(self) -> DemandModel | None:
        """This model, if its rows are alternatives that substitute for each other."""
        return None


@dataclass(frozen=True)
class LagFeedback:
    """How utilities respond to the units that the same alternative sold in earlier periods."""

    cases: Ints
    """In time order."""
    sources: Ints
    """By [lag, row], the row that is read, or -1."""
    slopes: Floats
    """By [lag, row], the derivative of the utility in the log of that row's units."""


class Substitution(Protocol):
    """Closed-form substitution between all pairs of alternatives, summed over the cases."""

    alternatives: Ints
    """The code of the alternative at each index of the results."""

    def compute_price_jacobian(
        self, prediction: Prediction, slopes: Floats, feedback: LagFeedback | None = None
    ) -> tuple[Floats, Floats]:
        """Return each alternative's units, and their derivatives by [responding, changed].

        `slopes` is the derivative of utility in what changes, by [segment, row]. With
        `feedback`, the derivatives are those of the long run.
        """

    def compute_utility_adjoint(self, prediction: Prediction, values: Floats, rows: Ints) -> Floats:
        """Return the derivative of the sum of `values`, which are multiples of units, in the
        utilities of `rows`, by [segment, row].
        """

    def compute_removal_effects(self, prediction: Prediction) -> tuple[Floats, Floats]:
        """Return each alternative's units, and the gains by [gaining, removed] from its removal."""


@dataclass(frozen=True)
class Segments:
    """Choosers with common tastes: a latent class, a simulated consumer, or everyone."""

    weights: Floats
    """By [segment, case]."""
    shares: Floats
    """By [segment, row]."""
    inclusive_values: Floats
    """By [segment, case]."""


class DemandModel(ResponseModel):
    """A response model whose rows are alternatives within cases, and whose `rate` is a share."""

    has_closed_form = False
    """Whether `build_substitution` applies. Otherwise queries evaluate one scenario a product."""

    @property
    def demand(self) -> DemandModel:
        return self

    @property
    def tree(self) -> NestTree | None:
        """The tree by which each segment chooses, or None if no one tree describes its choices."""
        return None

    @abstractmethod
    def compute_utility_changes(
        self, base: Self, reported: Floats, base_reported: Floats, rows: Ints | slice = slice(None)
    ) -> Iterator[Floats]:
        """Yield each draw's utilities in `rows` less those of `base`, by [segment, row].

        `base` has the same rows, with other values in some columns.
        """

    @abstractmethod
    def get_segments(self, prediction: Prediction) -> Segments: ...

    @abstractmethod
    def replace_segments(self, prediction: Prediction, shares: Floats, gains: Floats) -> Prediction:
        """Return `prediction` with these `shares`, after each segment's inclusive value rises by
        `gains`, by [segment, case].
        """

    def build_substitution(self, case_weights: Floats) -> Substitution:
        raise NotImplementedError(f"{type(self).__name__}.has_closed_form is False")
