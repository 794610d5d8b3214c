"""The fitted rows of all `split by` groups as one panel, and the cells that results sum by."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.evaluation import panel as panels
from choicec.analysis.evaluation.row_forecasts import decorrelate_posteriors
from choicec.analysis.queries.planning.time_columns import find_calendar_columns, find_period_column
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Array, Bools, Floats, Ints
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import Labels, compact_codes, select_group_values
from choicec.dsl.diagnostics import create_error, format_list, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, find_names
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import RIVAL_FUNCTIONS, bind_arguments


class FittedPanel:
    """Arrays are by row of `selection`, which the groups of `contexts` share."""

    def __init__(self, contexts: Sequence[AnalysisContext]) -> None:
        self.contexts, self.spec = contexts, contexts[0].spec
        self.designs = [context.baseline.fitted for context in contexts]
        self.posteriors = decorrelate_posteriors([context.posterior for context in contexts])
        self.selection = self.designs[0].selection
        self.scope = scope = self.selection.scope
        is_fitted = np.zeros(len(scope.rows), dtype=bool)
        is_fitted[np.concatenate([design.index for design in self.designs])] = True
        self.data = ScenarioData(self.designs[0], scope.rows, is_fitted, is_fitting_data=True)
        self.row_mask: Bools = is_fitted & self.data.inside
        """The fitted rows, without an outside good."""
        spec_columns = panels.get_spec_columns(scope)
        self.columns = list(dict.fromkeys([*spec_columns, *self.selection.identifier_columns]))
        """The columns that a saved fit holds too."""
        self.time_column = find_period_column(scope, self.row_mask, self.columns)
        self.panel = panels.Panel.from_scope(scope, self.row_mask, self.time_column, self.columns)

    @cached_property
    def time_columns(self) -> set[str]:
        """The period, and the columns that the calendar determines, such as a date or a month."""
        names = find_calendar_columns(self.scope, self.row_mask, self.panel.period, self.columns)
        return names | {self.time_column} if self.time_column else names

    @cached_property
    def has_frequency_weights(self) -> bool:
        """Whether a row stands for `weights` rows. Sampling and recency weights scale no total."""
        weights, scales = self.spec.weights, self.selection.sampling_weight_scales
        if weights is None or (scales is not None and scales[self.row_mask].any()):
            return False
        sources = set(map(normalize_name, self.spec.find_source_columns(weights)))
        return sources.isdisjoint(map(normalize_name, self.time_columns))

    @cached_property
    def row_counts(self) -> Floats:
        """The number of rows that each row stands for."""
        weights = self.selection.weights
        return weights if self.has_frequency_weights else np.ones(len(weights))

    def describe_weights(self) -> list[str]:
        if self.has_frequency_weights:
            return ["Totals count each row `weights` times."]
        return ["The weights affect the estimates only, so totals are unweighted."] * bool(
            self.spec.weights
        )

    @cached_property
    def _rival_call(self) -> Call | None:
        return next(iter(find_rival_calls(self.spec)), None)

    @property
    def has_rivals(self) -> bool:
        """Whether a product's units depend on other products' rows."""
        return self.spec.layout is not None or self._rival_call is not None

    @cached_property
    def product_columns(self) -> list[str]:
        if self._rival_call and not self.spec.layout:
            return [name.name for name in find_names(bind_arguments(self._rival_call)["of"])]
        column = panels.find_product_column(self.scope, self.panel.series_columns)
        split_columns = [name.name for x in self.spec.find_all(st.Split) for name in x.columns]
        return [column] if column else split_columns

    @cached_property
    def market_columns(self) -> list[str]:
        """The columns, such as the store, within which products compete in each period."""
        names = self.panel.series_columns
        if self._rival_call and not self.spec.layout:
            per_names = (name.name for name in find_names(bind_arguments(self._rival_call)["per"]))
            names = tuple(name for name in per_names if self._persists(name))
        return [name for name in names if name not in self.product_columns]

    def _persists(self, column: str) -> bool:
        """Return whether `column` varies within a period, so that it is not part of the time."""
        period = self.panel.period[self.row_mask]
        codes = self.encode_columns([column])[self.row_mask]
        return bool(select_group_values(codes, period, int(period.max()) + 1)[1].any())

    def encode_columns(self, columns: Sequence[str]) -> Ints:
        return panels.encode_groups(self.scope, columns)

    def build_cells(self, by: Sequence[str], index: Ints) -> tuple[Ints, pd.DataFrame]:
        """Return the cell of each row in `index`, and the cells' values of the columns `by`."""
        columns = {name: panels.read_labels(self.scope, name) for name in by}
        selected = {name: Labels(x.codes[index], x.levels) for name, x in columns.items()}
        return build_cells(selected, len(index))


def find_rival_calls(spec: Spec) -> list[Call]:
    """Return the calls through which the equations read other products' rows."""
    nodes = (node for equation in spec.equations for node in spec.walk_definitions(equation))
    return [node for node in nodes if isinstance(node, Call) and node.function in RIVAL_FUNCTIONS]


def build_cells(columns: Mapping[str, Labels], row_count: int) -> tuple[Ints, pd.DataFrame]:
    """Return each row's combination of `columns`, and a table of the combinations in order."""
    cells = np.zeros(row_count, dtype=np.int64)
    for labels in columns.values():
        cells = compact_codes(cells * (len(labels.levels) + 1) + labels.codes + 1)[0]
    first_rows = np.unique(cells, return_index=True)[1]
    values = {name: convert_labels(labels, first_rows) for name, labels in columns.items()}
    return cells, pd.DataFrame(values, index=range(len(first_rows)))


def convert_labels(labels: Labels, index: Ints) -> Array:
    """Return `labels` at `index` as text, or as integers if that loses nothing."""
    texts = labels.to_texts()[index]
    with suppress(ValueError, TypeError, OverflowError):
        numbers = texts.astype(np.int64)
        if (numbers.astype(str) == texts).all():
            return numbers
    return texts


def parse_columns(by: str | Sequence[str], reserved_names: Sequence[str]) -> list[str]:
    """Read `by` as one list of columns, none of which has the name of a result's column."""
    levels = panels.parse_levels(by) or []
    names = list(dict.fromkeys(filter(None, levels[0]))) if len(levels) == 1 else None
    if names is None or set(names) & set(reserved_names):
        hint = f"Give one list of columns, other than {format_list(reserved_names, 12)}."
        raise create_error("bad-option", None, f"`by` cannot be {by!r}", hint)
    return names


def get_by_columns(
    by: str | Sequence[str] | None, block: st.PlanningBlock | None, reserved_names: Sequence[str]
) -> list[str]:
    """Return the columns of the argument `by`, or else those of the clause in `block`."""
    clause = block and block.find_clause("by")
    default = [name.name for name in clause.columns] if clause else []
    return parse_columns(default if by is None else by, reserved_names)


def find_block[B: st.PlanningBlock](spec: Spec, kind: type[B], name: str | None) -> B:
    """Return the block of `kind` called `name`; if that is None, the spec's only one."""
    blocks = {block.name.text: block for block in spec.find_all(kind)}
    if name in blocks or (name is None and len(blocks) == 1):
        return blocks[name] if name else blocks.popitem()[1]
    keyword = kind.model_fields["kind"].default
    if name is None:
        message = f"the spec has {len(blocks)} `{keyword}` blocks"
        hint = f"Name one: {format_list(blocks)}." if blocks else ""
    else:
        message, hint = (
            f"there is no `{keyword} {name}`",
            suggest_name(str(name), blocks) * bool(blocks),
        )
    hint = hint or "Add one to the spec, or pass its contents as arguments."
    raise create_error("unknown-label", None, message, hint)
