"""The result type of every query, and its conversion to DataFrames."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from choicec.analysis.estimates import DrawAccumulator
from choicec.analysis.posterior import Posterior
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.pipeline import add_group_prefix
from choicec.dsl.diagnostics import Diagnostic


@dataclass(frozen=True)
class DrawTable:
    """A vector for each draw of `posterior`, with an element for each row of `labels`."""

    labels: pd.DataFrame
    draws: Floats | Iterator[Floats]
    """An iterator is consumed once, and is summarised in bounded memory."""
    posterior: Posterior
    notes: Sequence[str] = ()
    diagnostics: Sequence[Diagnostic] = ()
    use_median: Bools | bool = False
    """For all rows or for each: whether it is a ratio, whose posterior may have no mean."""
    build_summary: Callable[[DrawTable], pd.DataFrame] | None = None
    """For a summary with other columns than the labels, `estimate`, `lower` and `upper`."""
    source_rows: Ints | None = None
    """If the rows are those of the input table, their indexes in it."""
    attributes: Mapping[str, object] = field(default_factory=dict)
    """Further entries of the result's `attrs`."""

    def build_columns(self, name: str = "estimate", prefix: str = "") -> dict[str, Floats]:
        """Return the estimate as `name`, and the interval as `prefix` plus `lower` and `upper`."""
        summariser = self.posterior.summariser.with_median(self.use_median)
        if isinstance(self.draws, np.ndarray):
            return summariser.build_columns(self.draws, name, prefix)
        accumulator = DrawAccumulator(summariser, len(self.posterior), len(self.labels))
        return accumulator.extend(self.draws).build_columns(name, prefix)

    def to_frame(self, by_draw: bool = False) -> pd.DataFrame:
        """Return the summary; with `by_draw`, a row for each draw and a column for each label."""
        if by_draw:
            frame = self._tabulate_draws()
        elif self.build_summary:
            frame = self.build_summary(self)
        else:
            frame = self.labels.assign(**self.build_columns())
        frame.attrs |= {"notes": list(self.notes), "diagnostics": list(self.diagnostics)}
        frame.attrs.update(self.attributes.items())
        return frame

    def _tabulate_draws(self) -> pd.DataFrame:
        labels, draws = self.labels, np.empty((len(self.posterior), len(self.labels)))
        for index, values in enumerate(self.draws):
            draws[index] = values
        labels = labels if labels.shape[1] else pd.DataFrame({"sum": ["total"]})
        is_nested = labels.shape[1] > 1
        columns = pd.MultiIndex.from_frame(labels) if is_nested else pd.Index(labels.iloc[:, 0])
        draws = self.posterior.summariser.get_random_draws(draws)
        return pd.DataFrame(draws, columns=columns, copy=False).rename_axis("draw")


def stack_groups(tables: Iterable[tuple[str | None, DrawTable]], by_draw: bool) -> pd.DataFrame:
    """Concatenate the `tables` of `split by` groups, labelled in `group`.

    Each is converted before the next is requested, so that memory does not grow with their number.
    Rows of the input table keep its order.
    """
    frames, source_rows, notes, diagnostics = {}, [], list[str](), []
    for group, table in tables:
        frames[group] = frame = table.to_frame(by_draw)
        attrs, frame.attrs = frame.attrs, {}
        source_rows += [] if table.source_rows is None else [table.source_rows]
        notes += table.notes
        diagnostics += [add_group_prefix(x, group) for x in table.diagnostics]
    if by_draw:
        stacked = pd.concat(frames, axis=1, names=["group"])
    else:
        parts = [x.assign(group=group)[["group", *x.columns]] for group, x in frames.items()]
        stacked = pd.concat(parts, ignore_index=not source_rows)
    if source_rows:
        order = np.argsort(np.concatenate(source_rows), kind="stable")
        stacked = stacked.iloc[:, order] if by_draw else stacked.iloc[order]
    stacked.attrs = attrs | {"notes": list(dict.fromkeys(notes)), "diagnostics": diagnostics}
    return stacked
