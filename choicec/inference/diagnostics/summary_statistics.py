"""Means, highest-density intervals, bulk ESS and R-hat for many parameters at once.

The definitions are ArviZ's, and tests hold them equal. ArviZ takes longer to import than most
models take to fit, and then goes one parameter at a time.
"""

import numpy as np
from scipy.special import ndtri

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.parallel import run_parallel_tasks

_BATCH_SIZE = 64


def compute_hdi(sorted_draws: Floats, mass: float) -> tuple[Floats, Floats]:
    """Return the shortest interval of probability `mass` for each row of `sorted_draws`."""
    span = min(int(np.floor(mass * sorted_draws.shape[1])), sorted_draws.shape[1] - 1)
    start = np.argmin(
        sorted_draws[:, span:] - sorted_draws[:, : sorted_draws.shape[1] - span], axis=1
    )
    rows = np.arange(len(sorted_draws))
    return sorted_draws[rows, start], sorted_draws[rows, start + span]


def summarize_draws(draws: Floats, mass: float, chains: bool = True) -> dict[str, Floats]:
    """Summarise `draws`, shaped [chain, draw, parameter], with intervals of probability `mass`.

    `chains` adds bulk ESS and R-hat.
    """
    names = ("estimate", "sd", "lower", "upper") + ("ess_bulk", "r_hat") * chains
    table = np.full((len(names), draws.shape[2]), np.nan)

    def summarize_batch(start_index: int) -> None:
        batch = np.ascontiguousarray(
            np.moveaxis(draws[:, :, start_index : start_index + _BATCH_SIZE], 2, 0)
        )
        flat, out = batch.reshape(len(batch), -1), table[:, start_index : start_index + _BATCH_SIZE]
        sorted_draws = np.sort(flat, axis=1)
        varies = sorted_draws[:, 0] < sorted_draws[:, -1]
        with np.errstate(all="ignore"):
            out[0] = np.where(varies, flat.mean(axis=1), sorted_draws[:, 0])
            out[1] = flat.std(axis=1, ddof=1) * varies
            out[2:4] = compute_hdi(sorted_draws, mass)
            if chains and varies.any():
                out[4:, varies] = _compute_ess_and_r_hat(batch[varies])

    run_parallel_tasks(summarize_batch, range(0, draws.shape[2], _BATCH_SIZE))
    return dict(zip(names, table, strict=True))


def _compute_ess_and_r_hat(draws: Floats) -> tuple[Floats, Floats]:
    half = draws.shape[2] // 2
    split = np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)
    flat = split.reshape(len(split), -1)
    scores = ndtri((np.arange(flat.shape[1]) + 0.625) / (flat.shape[1] + 0.25))

    def normalize_ranks(values: Floats) -> Floats:
        out = np.empty(values.shape)
        np.put_along_axis(out, np.argsort(values, axis=1), scores, axis=1)
        return out.reshape(split.shape)

    bulk = normalize_ranks(flat)
    tails = normalize_ranks(np.abs(flat - np.median(flat, axis=1, keepdims=True)))
    return _compute_ess(bulk), np.maximum(_compute_r_hat(bulk), _compute_r_hat(tails))


def _compute_chain_variances(draws: Floats) -> tuple[Floats, Floats]:
    """Return the within-chain variance of `draws`, and the pooled estimate that adds the
    between-chain variance.
    """
    length = draws.shape[2]
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)


def _compute_r_hat(draws: Floats) -> Floats:
    within, pooled = _compute_chain_variances(draws)
    return np.sqrt(pooled / within)


def _compute_ess(draws: Floats) -> Floats:
    """Return the effective sample size of `draws`, by Geyer's initial monotone sequence."""
    _, chain_count, length = draws.shape
    size = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), size)
    covariance = (
        np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :length] / length
    )
    within, pooled = _compute_chain_variances(draws)
    correlation = 1 - (within[:, None] - covariance) / pooled[:, None]
    correlation[:, 0] = 1
    usable = max(2, (length - 1) // 2 * 2)
    pairs = correlation[:, :usable:2] + correlation[:, 1:usable:2]
    positive = np.cumprod(pairs > 0, axis=1)
    positive[:, -1] = 0
    autocorrelation_time = -1 + 2 * (np.minimum.accumulate(pairs, axis=1) * positive).sum(axis=1)
    autocorrelation_time += np.maximum(
        correlation[np.arange(len(pairs)), 2 * positive.sum(axis=1)], 0
    )
    effective: Floats = (
        chain_count * length / np.maximum(autocorrelation_time, 1 / np.log10(chain_count * length))
    )
    return effective
