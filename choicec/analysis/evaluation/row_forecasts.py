"""Means and predictive draws of new rows. `forecast` and `backtest` both sum these."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from choicec.analysis.estimates import DrawAccumulator
from choicec.analysis.posterior import Posterior
from choicec.analysis.prediction.projection import Projection
from choicec.compiler.arrays import Floats
from choicec.compiler.prediction.inverse_transform import require_invertible


def decorrelate_posteriors(posteriors: Sequence[Posterior]) -> list[Posterior]:
    """Return the `posteriors` of `split by` groups with equally many, independent draws.

    The groups share a seed, which would correlate their errors in sums across groups.
    """
    draw_count, results = min(map(len, posteriors), default=0), []
    for number, posterior in enumerate(x.thin_draws(draw_count) for x in posteriors):
        order = np.arange(draw_count)
        if number:  # Draw 0 may be the point estimate.
            np.random.default_rng(number).shuffle(order[1:])
        values = posterior.values[order] if number else posterior.values
        results.append(replace(posterior, values=values, seed=posterior.seed + number))
    return results


def compute_mean_units(projection: Projection) -> Floats:
    """Return the point estimate of each row's mean outcome, without its weight."""
    require_invertible(projection.data.spec, projection.conditioning.residuals.model.transform)
    posterior, total, draw_count = projection.posterior, np.zeros(len(projection.index)), 0
    for prediction in projection:
        total, draw_count = total + projection.compute_rates(prediction), draw_count + 1
        if posterior.summariser.has_point:
            break
    return total / draw_count * projection.volumes[projection.case]


def create_outcome_accumulator(posterior: Posterior, width: int) -> DrawAccumulator:
    """Return an accumulator for `width` sums of the outcomes that `posterior` predicts."""
    summariser = replace(posterior.summariser, has_point=False, is_predictive=True)
    return DrawAccumulator(summariser, len(posterior), width)
