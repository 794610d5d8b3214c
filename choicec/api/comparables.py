"""The model and the fit of a `comparables` spec."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from choicec.analysis.queries.registry import QUERIES
from choicec.api.compiled_model import CompiledModel
from choicec.api.progress import open_progress_bar
from choicec.comparables import pricing, result_tables, serialization, training, tuning
from choicec.comparables.contracts import Contracts, Family, bind_contracts, bind_quotes
from choicec.comparables.description import (
    Description,
    describe_dataset,
    format_headline,
    format_learner,
)
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.table import Table
from choicec.compiler.pipeline import add_group_prefix
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    SpecWarning,
    attach_source_context,
    create_diagnostic,
    create_error,
    normalize_diagnostics,
    suggest_name,
)
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.settings import parse_sampling_settings
from choicec.execution.optional_dependencies import require_extra
from choicec.storage.input_paths import attach_input_paths

if TYPE_CHECKING:
    import lightgbm

    from choicec.analysis.plots import Figure
    from choicec.storage.fit_context import FitContext

_UNSUPPORTED_ATTRIBUTES = (*QUERIES, "optimize", "draws", "idata", "robust_errors")


def build_unsupported_error(spec: Spec, feature: str) -> SpecError:
    message = f"{feature} does not apply to a comparables model, which has no parameters or demand"
    hint = "Use `fit`, `run`, `predict` or `tune`."
    error_diagnostic = create_diagnostic(
        "misplaced-statement", spec.find_first(st.Comparables), message, hint
    )
    return SpecError([error_diagnostic], spec.sources)


@dataclass(frozen=True)
class Tuning:
    """Made by `ComparablesModel.tune`."""

    scores: pd.DataFrame
    """Cross-validated R² by family: as the spec stands, tuned, and of the two references."""
    learners: dict[str | None, dict[str, float]]
    block: str
    """The `learner` lines to keep in the spec."""
    diagnostics: list[Diagnostic]

    def __repr__(self) -> str:
        return f"<choicec.Tuning>\n{self.scores}\n\n{self.block}"


class ComparablesModel(CompiledModel):
    """Made by `choicec.compile`. Printing it shows how peers will be chosen."""

    def __init__(self, spec: Spec, table: Table, diagnostics: list[Diagnostic]) -> None:
        self.dataset = bind_contracts(spec, table)
        super().__init__(spec, table, [*diagnostics, *self.dataset.warnings])
        _require_extra(spec, load=False)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return normalize_diagnostics(self._spec_diagnostics, self.spec)

    def describe(self) -> Description:
        return describe_dataset(self.dataset)

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        progress: bool = True,
        **sampling: object,
    ) -> ComparablesFit:
        """Train a price model for each family.

        `seed` determines the folds and the probe columns, and defaults to 0 so that prices are
        reproducible.
        """
        with attach_source_context(self.spec):
            _reject_options(self.spec, method=method != "nuts", **sampling)
            resolved_seed, rules = self._resolve_seed(seed), self.dataset.rules
            families = [family for family in self.dataset.families.values() if not family.is_small]
            price_models = _map_families(
                families, lambda f: training.train_price_model(f, rules, resolved_seed), progress
            )
        diagnostics: dict[str | None, list[Diagnostic]] = {None: list(self._spec_diagnostics)}
        for family in families:
            model_warnings = training.check_price_model(family, rules, price_models[family.name])
            diagnostics.setdefault(family.name, []).extend(
                add_group_prefix(d, family.name) for d in model_warnings
            )
        fit = build_comparables_fit(
            serialization.ComparablesFitState(
                self.dataset, price_models, resolved_seed, diagnostics
            )
        )
        _emit_warnings(fit.diagnostics, self.spec)
        return fit

    def reuse(self, path: str | os.PathLike[str], method: str = "nuts", **settings: Any) -> Any:
        """Return the fit saved at `path` if its spec, data and seed match, or else None."""
        from choicec.storage.netcdf_reader import load_fit_file

        def read_fit(tree: Any, study: FitContext, contents: Mapping[str, Any]) -> Any:
            is_comparables = study.spec.kind == "comparables"
            return read_comparables_fit(tree, study, contents) if is_comparables else None

        seed = self._resolve_seed(settings.pop("seed", None))
        _reject_options(self.spec, method=method != "nuts", **settings)
        try:
            saved = load_fit_file(Path(path), read_fit)
        except SpecError:
            return None
        hashes = serialization.ComparablesFitState(self.dataset, {}, seed, {}).study.hashes
        has_all_families = isinstance(saved, ComparablesFit) and len(saved.dataset.families) == len(
            self.dataset.families
        )
        return saved if has_all_families and (saved.hashes, saved.seed) == (hashes, seed) else None

    def tune(self, *, seed: int | None = None, progress: bool = True) -> Tuning:
        """Searches each family's booster settings, and scores a lasso and a random forest."""
        with attach_source_context(self.spec):
            resolved_seed, block = self._resolve_seed(seed), self.dataset.rules.block
            families = [
                f
                for f in self.dataset.families.values()
                if not f.is_small and training.is_trainable(f)
            ]
            if not families:
                message = "no family has both prices and drivers that vary"
                raise create_error("no-data", block, message, "Check the data.")
            # The lasso changes the process's warning filters, which threads would share.
            tuned = _map_families(
                families, lambda f: tuning.tune_family(f, resolved_seed), progress, False
            )
        records, diagnostics = [], list(self._spec_diagnostics)
        for name, family_result in tuned.items():
            scores = {
                "current": family_result.current_r2,
                "booster": family_result.r2,
                **family_result.references,
            }
            records.append({"group": name, **scores, "winner": family_result.winner})
            if family_result.winner != "booster":
                message = (
                    f"the {family_result.winner.replace('_', ' ')} has R² "
                    f"{scores[family_result.winner]:.3f}, "
                )
                message += f"and the tuned booster {family_result.r2:.3f}"
                hint = "The weights still come from the booster; with a wide gap, trust them less."
                diagnostics.append(
                    add_group_prefix(
                        create_diagnostic("reference-wins", block, message, hint), name
                    )
                )
        result = Tuning(
            pd.DataFrame(records).dropna(axis=1, how="all"),
            {name: family_result.learner.model_dump() for name, family_result in tuned.items()},
            "\n".join(
                format_learner(family_result.learner, family_result.family)
                for family_result in tuned.values()
            ),
            normalize_diagnostics(diagnostics, self.spec),
        )
        _emit_warnings(result.diagnostics, self.spec)
        return result

    def __str__(self) -> str:
        return str(self.describe())

    def __repr__(self) -> str:
        return f"<choicec.Model: {format_headline(self.dataset)}>"

    def _resolve_seed(self, seed: int | None) -> int:
        _require_extra(self.spec)
        return parse_sampling_settings(self.spec, {"seed": seed}).seed or 0

    if not TYPE_CHECKING:  # A type checker should still report these attributes as missing.

        def __getattr__(self, name: str) -> NoReturn:
            if name in ("pymc", "log_likelihood", "simulate", "fit_from_idata"):
                raise build_unsupported_error(self.spec, f"`{name}`")
            raise AttributeError(f"'ComparablesModel' object has no attribute '{name}'")


class ComparablesFit:
    """Made by `fit` or `choicec.load_fit`. Effects and gaps are fractions: 0.02 is +2%."""

    def __init__(self, learned: serialization.ComparablesFitState) -> None:
        self.learned, self.dataset = learned, learned.dataset
        self.spec, self.seed = learned.dataset.spec, learned.seed
        diagnostics = (
            entry
            for family_diagnostics in learned.diagnostics.values()
            for entry in family_diagnostics
        )
        self.diagnostics = normalize_diagnostics(diagnostics, self.spec)

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 hashes of the spec and the data."""
        return self.learned.study.hashes

    @property
    def r2(self) -> float:
        """The cross-validated R² of log10 price."""
        price_model = self.learned.price_models.get(self._get_single_family().name)
        return price_model.r2 if price_model else math.nan

    def weights(self) -> pd.DataFrame:
        """Each driver's weight, its typical effect on price, and whether it beats the probes."""
        return result_tables.build_weight_table(self.dataset, self.learned.price_models)

    def effects(self) -> pd.DataFrame:
        """Return the relative price effect of each level of each driver."""
        return result_tables.build_effect_table(self.dataset, self.learned.price_models)

    def summary(self) -> pd.DataFrame:
        """Each family's R² and coverage, and its prices' typical distance from their references."""
        return result_tables.build_quality_table(
            self.dataset, self.learned.price_models, self.batches
        )

    def coverage(self) -> pd.DataFrame:
        """Return the coverage lost to each `boundary` and `match` rule."""
        return result_tables.build_coverage_table(self.dataset, self.batches)

    def predict(self, data: object = None, **others: object) -> pd.DataFrame:
        """The reference price, range, gap and peers of new quotes; by default, of the contracts."""
        _reject_options(self.spec, **others)
        table, batches = self._price_data(data)
        prices = _restore_index(result_tables.build_price_table(self.dataset, batches), table)
        prices = prices if data is None else prices.drop(columns="held_out", errors="ignore")
        return attach_input_paths(prices, self.learned.study, data)

    def peers(self, contract: object = None, *, data: object = None) -> pd.DataFrame:
        """Return one row per peer of `contract`, or of every contract.

        With `data`, the targets are new quotes.
        """
        table, batches = self._price_data(data)
        name = None if contract is None else str(contract)
        if name is not None and not any((batch.targets.ids == name).any() for batch in batches):
            raise create_error(
                "unknown-label", None, f"there is no contract `{name}`", "Check its id."
            )
        peers = _restore_index(result_tables.build_peer_table(self.dataset, batches, name), table)
        return attach_input_paths(peers, self.learned.study, data)

    def plot_effects(self) -> Figure:
        """The beeswarm of SHAP effects, in per cent of price."""
        from choicec.comparables.plots import plot_beeswarm

        return plot_beeswarm(self._get_single_family(), self._get_price_model())

    def booster(self) -> lightgbm.Booster:
        """Return the LightGBM booster.

        Its features are the encoded non-constant drivers, then the three probe columns.
        """
        _require_extra(self.spec)
        import lightgbm

        return lightgbm.Booster(model_str=self._get_price_model().booster)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        serialization.write_fit_state(Path(path), self.learned, force)

    @cached_property
    def batches(self) -> list[pricing.PricedBatch]:
        """The pricing results of each family's fitted contracts, then of its held-out contracts."""
        return self._price_targets(
            list(result_tables.iterate_targets(self.dataset.families.values()))
        )

    def __repr__(self) -> str:
        return f"<choicec.Fit: {format_headline(self.dataset)}>\n{self.weights()}"

    def _repr_html_(self) -> str:
        return self.weights().to_html(max_rows=60, float_format="{:.3g}".format, index=False)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in _UNSUPPORTED_ATTRIBUTES:
                raise build_unsupported_error(self.spec, f"`{name}`")
            raise AttributeError(f"a comparables fit has no attribute '{name}'")

    def _price_data(self, data: object) -> tuple[Table, list[pricing.PricedBatch]]:
        if data is None:
            return self.dataset.table, self.batches
        with attach_source_context(self.spec):
            table = read_table(self.spec, data).conform_to(self.dataset.table)
            quotes = bind_quotes(self.dataset, table)
        _emit_warnings(normalize_diagnostics(table.warnings, self.spec), self.spec)
        return table, self._price_targets(
            [(self.dataset.families[g], family_quotes) for g, family_quotes in quotes.items()]
        )

    def _price_targets(self, targets: list[tuple[Family, Contracts]]) -> list[pricing.PricedBatch]:
        rules, price_models = self.dataset.rules, self.learned.price_models
        return [
            pricing.price_contracts(f, rules, price_models.get(f.name), contracts)
            for f, contracts in targets
        ]

    def _get_single_family(self) -> Family:
        first, *others = self.dataset.families.values()
        if others:
            hint = f'Take one of them: `fit["{first.name}"]`.'
            raise create_error("misplaced-statement", None, "this is one fit for each family", hint)
        return first

    def _get_price_model(self) -> training.TrainedPriceModel:
        price_model = self.learned.price_models.get(self._get_single_family().name)
        if price_model is None or not price_model.booster:
            message = "nothing was learned for this family"
            raise create_error("no-data", None, message, "The fit's `diagnostics` say why.")
        return price_model


class SplitComparablesFit(ComparablesFit, Mapping[str, ComparablesFit]):
    """Under `split by`: the tables stack, and `fit[family]` is one family's fit."""

    def __getitem__(self, group: str) -> ComparablesFit:
        name, learned = str(group), self.learned
        if name not in self.dataset.families:
            raise KeyError(f"there is no family `{name}`. {suggest_name(name, self)}")
        other_prefixes = tuple(f"{other}: " for other in self.dataset.families if other != name)
        family_state = replace(
            learned,
            dataset=replace(self.dataset, families={name: self.dataset.families[name]}),
            price_models={
                g: price_model for g, price_model in learned.price_models.items() if g == name
            },
            diagnostics={
                g: [d for d in diagnostics if not d.message.startswith(other_prefixes)]
                for g, diagnostics in learned.diagnostics.items()
                if g in (None, name)
            },
        )
        return ComparablesFit(family_state)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.dataset.families)

    def __len__(self) -> int:
        return len(self.dataset.families)


def read_comparables_fit(tree: Any, study: FitContext, contents: Mapping[str, Any]) -> Any:
    return build_comparables_fit(serialization.read_fit_state(tree, study, contents))


def build_comparables_fit(learned: serialization.ComparablesFitState) -> ComparablesFit:
    return (ComparablesFit if None in learned.dataset.families else SplitComparablesFit)(learned)


def _require_extra(spec: Spec, load: bool = True) -> None:
    require_extra("comparables", "`comparables`", spec.find_first(st.Comparables), load)


def _reject_options(spec: Spec, **options: object) -> None:
    """Raise `bad-option` for any of `options` that is neither None nor False.

    They apply only to other model kinds.
    """
    for name in (
        name for name, value in options.items() if value is not None and value is not False
    ):
        message = f"`{name}` does not apply to a comparables model"
        with attach_source_context(spec):
            raise create_error(
                "bad-option", spec.find_first(st.Comparables), message, "Leave it out."
            )


def _map_families[T](
    families: list[Family], task: Callable[[Family], T], progress: bool, parallel: bool = True
) -> dict[str | None, T]:
    results: dict[str | None, T] = {}
    with open_progress_bar(progress) as update_progress:

        def run_task(family: Family) -> None:
            update_progress(f"Learning {family.name or ''}", len(results) / len(families))
            results[family.name] = task(family)

        run_parallel_tasks(run_task, families, parallel)
    return {family.name: results[family.name] for family in families}


def _restore_index(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Give `frame` the index labels of the DataFrame behind `table`, so that the two can be
    joined.
    """
    names = table.origin.row_names
    return frame.set_axis(names[frame.index]) if isinstance(names, pd.Index) else frame


def _emit_warnings(diagnostics: Iterable[Diagnostic], spec: Spec) -> None:
    for warning in diagnostics:
        warnings.warn(warning.render(spec.sources), SpecWarning, stacklevel=3)
