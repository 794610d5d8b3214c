"""A fitted model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from choicec.analysis.evaluation.fit_statistics import (
    compute_statistics,
    compute_wald_tests,
    format_statistics,
)
from choicec.api.queries import QueryMixin
from choicec.compiler.pipeline import add_group_prefix
from choicec.dsl.diagnostics import Diagnostic, create_error
from choicec.dsl.ir.spec import Spec
from choicec.inference.results import COLUMNS, POINT_METHODS, InstrumentTest
from choicec.storage.fit_context import FittedModel
from choicec.storage.input_paths import attach_input_paths

if TYPE_CHECKING:
    import xarray as xr

    from choicec.analysis.evaluation.panel import LevelsLike
    from choicec.api.plots import Plots


class _HoldoutMixin(QueryMixin):
    def holdout_scores(self, by: LevelsLike | None = None) -> pd.DataFrame:
        """Return wMAPE, bias and coverage of the `holdout` rows at the levels `by`."""
        from choicec.analysis.evaluation.holdout import score_holdout

        return score_holdout(self._parts, by)


class Fit(_HoldoutMixin):
    """Made by `Model.fit` or `choicec.load_fit`."""

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted = fitted
        self._parts = [fitted]
        result = fitted.result
        self.spec: Spec = fitted.spec
        self.method: str = result.method
        self.sampler: str | None = result.sampler
        """Under the `nuts` method, what ran: `nuts`, `metropolis`, `gibbs` or `split_hmc`."""
        self.seed = result.settings.seed
        self.interval = result.settings.interval
        self.log_likelihood = result.log_likelihood
        """At the maximum, under `mle`; otherwise None."""
        self.divergences = result.divergences
        self.diagnostics: list[Diagnostic] = result.diagnostics
        self.cluster_keys = [key.name for key in result.clustering.keys]
        """The keys that the intervals are clustered by."""

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 hashes of the spec and the data."""
        return self.fitted.study.hashes

    @property
    def holdout_log_density(self) -> float | None:
        """The log predictive density of the `holdout` rows, summed over their cases."""
        scores = self.fitted.result.holdout
        return None if scores is None else float(scores.sum())

    def summary(self, effects: bool = True) -> pd.DataFrame:
        """Return one row per parameter.

        If `effects` is false, partially pooled levels are omitted.
        """
        result = self.fitted.result
        index = pd.Index(result.names, name="parameter")
        table = pd.DataFrame({name: result.table.get(name, np.nan) for name in COLUMNS}, index)
        if result.method in POINT_METHODS:
            table = table.assign(**compute_wald_tests(result))
        if result.per_unit:
            raw, factor = zip(
                *(result.per_unit.get(name, (None, np.nan)) for name in index), strict=True
            )
            table["per_unit"], table["per_unit_of"] = table["estimate"] * np.array(factor), raw
        is_common = [
            variable.role != "effect" for variable in result.variables for _ in variable.names
        ]
        return attach_input_paths(table if effects else table[is_common], self.fitted.study)

    def statistics(self) -> pd.Series:
        """Return those of the log-likelihood, rho-squared, AIC, BIC and hit rate that apply.

        With `holdout`, `hit_rate` is that of the held-out cases.
        """
        return self._statistics.copy()

    @cached_property
    def _statistics(self) -> pd.Series:
        return compute_statistics(self.fitted)

    def draws(self) -> pd.DataFrame:
        """Return one row per draw.

        Under `mle`, draws come from the normal approximation at the estimate.
        """
        result = self.fitted.result
        table = pd.DataFrame(result.flat_draws, columns=pd.Index(result.names, name="parameter"))
        return attach_input_paths(table, self.fitted.study)

    def robust_errors(self) -> pd.DataFrame:
        """Return each common coefficient's sandwich error under each candidate cluster key.

        `sd` is the likelihood's own, and `reported` is the one in `summary`.
        """
        result = self.fitted.result
        errors = pd.DataFrame(result.robust_errors).add_prefix("by ")
        reported = result.table["sd"]
        sds = {"sd": result.table.get("unadjusted_sd", reported), "reported": reported}
        index = pd.Index(result.names, name="parameter")
        return pd.DataFrame(sds, index).join(errors, how="inner").rename_axis("parameter")

    def instrument_tests(self) -> pd.DataFrame:
        """Return a `gmm` fit's first-stage F statistics and over-identification tests."""
        if (gmm := self.fitted.result.gmm) is None:
            message = f"a fit by `{self.method}` has no instrument tests"
            raise create_error("not-supported", None, message, "Fit by `gmm`.")
        return pd.DataFrame(gmm.tests, columns=[field.name for field in fields(InstrumentTest)])

    @property
    def plot(self) -> Plots:
        """Figures of this fit, such as `fit.plot.tree()`."""
        from choicec.api.plots import Plots

        return Plots(self)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws, for ArviZ and PyMC. Groups with a value for each observation are lazy."""
        from choicec.analysis.arviz_groups import build_idata

        return build_idata(self.fitted)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        from choicec.storage.netcdf_writer import save_fits

        save_fits(Path(path), [self.fitted], force=force)

    def __repr__(self) -> str:
        clustering = self.fitted.result.describe_errors()
        summary, statistics = self.summary(effects=False), format_statistics(self.statistics())
        return f"<choicec.Fit by {self.method}>\n{clustering}\n{summary}\n{statistics}"

    def _repr_html_(self) -> str:
        statistics = format_statistics(self.statistics())
        return f"{_format_html(self.summary(effects=False))}<p>{statistics}</p>"


class SplitFit(_HoldoutMixin, Mapping[str, Fit]):
    """The fits of `split by`, by group. Its tables are the groups' tables, stacked."""

    def __init__(self, fits: dict[str, Fit]) -> None:
        self._fits, self._parts = fits, [fit.fitted for fit in fits.values()]
        self._is_split = True
        first = next(iter(fits.values()))
        self.spec, self.method, self.seed, self.interval = (
            first.spec,
            first.method,
            first.seed,
            first.interval,
        )
        self.failures = first.fitted.study.failures
        """The groups that have no fit, each with its errors."""
        self.diagnostics = [
            *(
                add_group_prefix(diagnostic, group)
                for group, fit in fits.items()
                for diagnostic in fit.diagnostics
            ),
            *(diagnostic for errors in self.failures.values() for diagnostic in errors),
        ]

    def __getitem__(self, group: str) -> Fit:
        return self._fits[str(group)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def summary(self, effects: bool = True) -> pd.DataFrame:
        return pd.concat(
            {group: fit.summary(effects) for group, fit in self.items()}, names=["group"]
        )

    def statistics(self) -> pd.DataFrame:
        """Return one row for each group."""
        return pd.DataFrame({g: fit.statistics() for g, fit in self.items()}).T.rename_axis("group")

    def robust_errors(self) -> pd.DataFrame:
        errors = {group: fit.robust_errors() for group, fit in self.items()}
        return pd.concat(errors, names=["group"])

    def instrument_tests(self) -> pd.DataFrame:
        tests = {group: fit.instrument_tests() for group, fit in self.items()}
        return pd.concat(tests, names=["group"]).reset_index(level=0).reset_index(drop=True)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        from choicec.storage.netcdf_writer import save_fits

        save_fits(Path(path), [fit.fitted for fit in self.values()], self.failures, force=force)

    def __repr__(self) -> str:
        return f"<choicec.SplitFit by {self.method}>\n{self.summary(effects=False)}"

    def _repr_html_(self) -> str:
        return _format_html(self.summary(effects=False))


def _format_html(summary: pd.DataFrame) -> str:
    return summary.to_html(max_rows=60, float_format="{:.4g}".format, na_rep="")
