"""A spec that `choicec init` may write, once binding has shown which of its terms are valid."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from choicec.dsl.ir.printing import quote_name


@dataclass(frozen=True)
class Driver:
    """One term of a candidate's formula."""

    text: str
    column: str = ""
    """The column that it reads, if no other term does."""
    definition: str = ""
    """The statement, such as a `let`, that it needs."""
    is_pooled: bool = False
    pooling: str = ""
    """The end of a `pool` statement of its own, as `by sku: none`."""


@dataclass(frozen=True)
class CandidateSpec:
    lines: list[str]
    """The statements above the formula, with their comments."""
    formula_comment: str
    left_side: str
    drivers: list[Driver]
    """The most important first."""
    used_columns: set[str]
    trailing_lines: list[str] = field(default_factory=list)
    slope_pooling: str = ""
    """The end of the `pool` statement for the drivers that are pooled, as `by sku: partial`."""
    warnings: list[str] = field(default_factory=list)

    def render(self, drivers: Sequence[Driver]) -> list[str]:
        """Return the spec's lines, with `drivers` as the terms of its formula."""
        definitions = [driver.definition for driver in drivers if driver.definition]
        terms = [driver.text for driver in drivers]
        lines = [*self.lines, *definitions, "", f"# {self.formula_comment}"]
        lines += wrap_items(f"{self.left_side} ~ ", terms or ["1"], " +")
        pooled = [driver.text for driver in drivers if driver.is_pooled]
        if pooled and self.slope_pooling:
            lines += ["", "# These effects differ by series or product."]
            lines += wrap_items("pool ", pooled, ",")
            lines[-1] += f" {self.slope_pooling}"
        lines += [f"pool {driver.text} {driver.pooling}" for driver in drivers if driver.pooling]
        return lines + self.trailing_lines


def format_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_name, names))


def wrap_items(start: str, items: Sequence[str], separator: str, width: int = 80) -> list[str]:
    lines = [start + items[0]]
    for item in items[1:]:
        lines[-1] += separator
        if len(lines[-1]) + len(item) < width:
            lines[-1] += f" {item}"
        else:
            lines.append(f"  {item}")
    return lines
