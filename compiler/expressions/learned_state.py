"""Transform state learned from the fitting data, and replayed on new data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from choicec.compiler.selection.row_selection import RowSelection


@dataclass(frozen=True)
class LearnedState:
    """Means, levels, knots and the like, under readable keys. Every value fits in JSON."""

    learned: dict[str, Any] = field(default_factory=dict)
    learning: bool = True
    prefix: str = ""
    history: RowSelection | None = None
    """On new data, the rows of the fit, where `lag` finds earlier periods."""
    frozen_lags: bool = False
    """Whether `lag` keeps its baseline value in a scenario, which gives the short-run response."""

    def get_or_compute[T](self, key: str, compute: Callable[[], T]) -> T:
        key = self.prefix + key
        if key not in self.learned and self.learning:
            self.learned[key] = compute()
        value: T = self.learned[key] if key in self.learned else compute()
        return value

    def get_or_set[T](self, key: str, value: T) -> T:
        """As `get_or_compute`, for a `value` that is already computed."""
        return self.get_or_compute(key, lambda: value)

    def create_namespace(self, prefix: str) -> LearnedState:
        """Return a view of the same state whose keys start with `prefix`."""
        return replace(self, prefix=self.prefix + prefix)

    def create_replay_state(
        self, history: RowSelection | None = None, frozen_lags: bool = False
    ) -> LearnedState:
        return LearnedState(self.learned, learning=False, history=history, frozen_lags=frozen_lags)
