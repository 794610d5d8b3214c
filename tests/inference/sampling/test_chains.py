"""Warm-up runs in segments, and reports progress before each."""

from choicec.inference.sampling.chains import warm_up_chains


class CountingChain:
    iteration_count = 0

    def sample_draws(self, draws, thinning):
        self.iteration_count += len(draws) * thinning


def test_warm_up_reports_progress_before_each_segment():
    chains, reports = [CountingChain(), CountingChain()], []
    warm_up_chains(
        chains, 250, 3, lambda fraction: reports.append((fraction, chains[0].iteration_count))
    )
    assert reports == [(0, 0), (0, 100), (0, 200)]
    assert [chain.iteration_count for chain in chains] == [250, 250]
