"""A spec bound to its data."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from choicec.analysis import simulation
from choicec.analysis.model_description import Description, describe_model
from choicec.api.compiled_model import CompiledModel
from choicec.api.fit import Fit, SplitFit
from choicec.api.fit_requests import FitRequest, run_fit_requests
from choicec.api.specs import SpecLike, validate_spec
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.table import Table
from choicec.compiler.design import Design
from choicec.compiler.parameters.graph import Tuning
from choicec.compiler.pipeline import add_group_prefix, bind_spec
from choicec.dsl.checks.planning import get_volume_role
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    SpecWarning,
    attach_source_context,
    create_error,
    normalize_diagnostics,
)
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.settings import parse_sampling_settings
from choicec.dsl.registry.statements import QUERY_STATEMENTS
from choicec.inference.parameter_mapping import build_parameter_vector
from choicec.inference.preconditioning import estimate_tuning
from choicec.storage.fit_context import FitContext, FittedModel

if TYPE_CHECKING:
    import pymc as pm

    from choicec.api.comparables import ComparablesModel


def compile(
    spec: SpecLike, data: object = None, *, keep_going: bool = False
) -> Model | ComparablesModel:
    """Check `spec` and bind it to `data`: a table or a path, by default the spec's `data` file.

    With `keep_going`, a `split by` group with invalid data is skipped and reported in the fit's
    diagnostics.
    """
    flat_spec, diagnostics = validate_spec(spec)
    with attach_source_context(flat_spec):
        table = read_table(flat_spec, data)
        if flat_spec.kind == "comparables":
            from choicec.api.comparables import ComparablesModel

            return ComparablesModel(flat_spec, table, diagnostics)
        failures: dict[str, list[Diagnostic]] = {}
        designs = bind_spec(flat_spec, table, failures=failures if keep_going else None)
        model = Model(flat_spec, table, designs, diagnostics, failures)
        model._dry_run_queries()
        return model


def compile_parametric_model(
    spec: SpecLike, data: object = None, *, keep_going: bool = False
) -> Model:
    """As `compile`, but raise `SpecError` for a comparables spec."""
    model = compile(spec, data, keep_going=keep_going)
    if not isinstance(model, Model):
        from choicec.api.comparables import build_unsupported_error

        raise build_unsupported_error(model.spec, "a likelihood")
    return model


def simulate(
    spec: SpecLike,
    parameters: Mapping[str, float],
    data: object = None,
    *,
    rows: int | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Return `data` with an outcome sampled from the model at `parameters`.

    `data` needs no outcome column.

    Group effects absent from `parameters` are sampled from their population distribution. `rows`
    first resamples that many cases. Without any data, the predictors are generated too.
    """
    flat_spec, _ = validate_spec(spec)
    if flat_spec.kind == "comparables":
        from choicec.api.comparables import build_unsupported_error

        raise build_unsupported_error(flat_spec, "`simulate`")
    with attach_source_context(flat_spec):
        parse_sampling_settings(flat_spec, {"seed": seed})
        return simulation.simulate_data(flat_spec, dict(parameters), data, rows, seed)


class Model(CompiledModel):
    """Made by `choicec.compile`. Printing it shows its equations and priors."""

    def __init__(
        self,
        spec: Spec,
        table: Table,
        designs: Mapping[str | None, Design],
        diagnostics: list[Diagnostic],
        failures: Mapping[str, list[Diagnostic]] | None = None,
    ) -> None:
        super().__init__(spec, table, diagnostics)
        self._is_split = None not in designs
        self._table_cache: dict[str, Table] = {}
        self._failures = failures or {}
        self.designs = designs
        """By `split by` group, or else under the name None."""
        self._lowered = {group: LoweredDesign(design) for group, design in designs.items()}

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings about the spec and its data."""
        design_warnings = (
            warning for design in self.designs.values() for warning in design.warnings
        )
        return normalize_diagnostics([*self._spec_diagnostics, *design_warnings], self.spec)

    @cached_property
    def groups(self) -> dict[str, Model]:
        """Under `split by`, each group's own model."""
        group_designs = (
            (group, design) for group, design in self.designs.items() if group is not None
        )
        models = {
            g: Model(self.spec, self._table, {g: design}, self._spec_diagnostics)
            for g, design in group_designs
        }
        for model in models.values():
            model._is_split, model._table_cache = False, self._table_cache
        return models

    @property
    def parameters(self) -> list[str]:
        """The parameter names, as they appear in every output."""
        names = (name for design in self.designs.values() for name in design.parameters.names)
        return list(dict.fromkeys(names))

    @cached_property
    def pymc(self) -> pm.Model:
        from choicec.compiler.backends.pymc.model import build_model

        with attach_source_context(self.spec):
            lowered = LoweredDesign(self._get_single_lowered().design, fast_forms=False)
            return build_model(lowered, estimate_tuning(lowered, priors=True))

    def log_likelihood(self, parameters: Mapping[str, float]) -> float:
        """Return the log-likelihood at `parameters`, conditional on the group effects, which
        `parameters` must include.
        """
        with attach_source_context(self.spec):
            lowered = self._get_single_lowered()
            values = build_parameter_vector(lowered.design, dict(parameters), seed=None)
            return lowered.compute_log_likelihood(values)

    def simulate(
        self, parameters: Mapping[str, float], *, rows: int | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        """As `choicec.simulate`, on this model's data."""
        return simulate(self.spec, parameters, self._table, rows=rows, seed=seed)

    def describe(self) -> Description:
        """What `choicec explain` prints, as data."""
        with attach_source_context(self.spec):
            lowered = self._get_single_lowered()
            has_sampled_effects = len(lowered.integrated) < len(lowered.design.predictors.groupings)
            return describe_model(
                lowered, estimate_tuning(lowered, priors=True) if has_sampled_effects else Tuning()
            )

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int | None = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
        target_accept: float | None = None,
        interval: float | None = None,
        backend: str | None = None,
        gmm_steps: int | None = None,
        workers: int | None = None,
        client: object = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> Any:
        """Return a `Fit`, or under `split by` a `SplitFit`.

        The arguments override the spec's `sample`.

        `workers` is a number of local processes, and `client` a Dask client or a scheduler address.
        Each finished group is saved in the directory `checkpoint`, and is not fitted again.
        """
        request = self._build_fit_request()
        with attach_source_context(self.spec):
            run_fit_requests(
                [request],
                method,
                workers=workers,
                client=client,
                checkpoint=checkpoint,
                progress=progress,
                seed=seed,
                draws=draws,
                tune=tune,
                chains=chains,
                target_accept=target_accept,
                interval=interval,
                backend=backend,
                gmm_steps=gmm_steps,
            )
        return self._collect_fit(request)

    def fit_from_idata(self, idata: object, *, interval: float | None = None) -> Fit:
        """Return a `Fit` of the draws in `idata`, which any sampler took of `self.pymc`."""
        from choicec.inference.imported_draws import import_draws

        with attach_source_context(self.spec):
            result = import_draws(
                self._get_single_lowered().design, idata, interval, self._spec_diagnostics
            )
        fit = Fit(FittedModel(self._build_fit_request().study, next(iter(self.designs)), result))
        for diagnostic in fit.diagnostics:
            warnings.warn(diagnostic.render(self.spec.sources), SpecWarning, stacklevel=2)
        return fit

    def reuse(self, path: str | os.PathLike[str], method: str = "nuts", **settings: object) -> Any:
        """Return the fit saved at `path` with this spec's scenarios and queries, or None unless
        its model, data, `method` and `settings` match.
        """
        from choicec.storage.netcdf_reader import load_fit_file, read_fits

        study, requested = (
            self._build_fit_request().study,
            parse_sampling_settings(self.spec, settings),
        )
        try:
            saved = load_fit_file(Path(path), read_fits)
        except SpecError:
            return None
        if saved[0].study.failures or {saved_fit.group for saved_fit in saved} != set(self.designs):
            return None
        first_result = saved[0].result
        if requested.seed is None:
            requested = requested.model_copy(update={"seed": first_result.settings.seed})
        if (saved[0].study.hashes, first_result.method, first_result.settings) != (
            study.hashes,
            method,
            requested,
        ):
            return None
        # Hashes ignore the order of statements, which can change a reference level or a name.
        if any(set(o.result.names) != set(self.designs[o.group].parameters.names) for o in saved):
            return None
        return self._combine_fits(
            {
                saved_fit.group: Fit(FittedModel(study, saved_fit.group, saved_fit.result))
                for saved_fit in saved
            }
        )

    def _build_fit_request(self) -> FitRequest:
        study = FitContext(self.spec, self._table, dict(self.designs))
        study.market_tables = self._table_cache
        study.failures = {
            g: normalize_diagnostics(errors, self.spec) for g, errors in self._failures.items()
        }
        return FitRequest(study, self._lowered, self._spec_diagnostics)

    def _collect_fit(self, request: FitRequest) -> Fit | SplitFit:
        """Build the fit from the outcomes of `request` and emit its warnings.

        Raise only if every group failed.
        """
        fits, failures = {}, {}
        for group in self._lowered:
            outcome = request.outcomes[group]
            if isinstance(outcome, SpecError):
                errors = (add_group_prefix(diagnostic, group) for diagnostic in outcome.diagnostics)
                failures[str(group)] = normalize_diagnostics(errors, self.spec)
            else:
                fits[group] = Fit(FittedModel(request.study, group, outcome))
        if not fits:
            raise SpecError(next(iter(failures.values())), self.spec.sources)
        request.study.failures |= failures
        fit = self._combine_fits(fits)
        for diagnostic in fit.diagnostics:
            warnings.warn(diagnostic.render(self.spec.sources), SpecWarning, stacklevel=3)
        return fit

    def _combine_fits(self, fits: dict[str | None, Fit]) -> Fit | SplitFit:
        return (
            SplitFit({str(g): fit for g, fit in fits.items()})
            if self._is_split
            else next(iter(fits.values()))
        )

    def __str__(self) -> str:
        if len(self._lowered) == 1:
            return str(self.describe())
        return "\n\n".join(f"== {group} ==\n{model}" for group, model in self.groups.items())

    def __repr__(self) -> str:
        return f"<choicec.Model: {self.spec.kind}, {len(self.parameters):,} parameters>"

    def _dry_run_queries(self) -> None:
        has_queries = any(statement.kind in QUERY_STATEMENTS for statement in self.spec.statements)
        if has_queries or get_volume_role(self.spec):
            from choicec.analysis.dry_run import dry_run_queries

            dry_run_queries(list(self.designs.values()), self._table_cache, not self._failures)

    def _get_single_lowered(self) -> LoweredDesign:
        if len(self._lowered) > 1:
            hint = f'Take one of them: `model.groups["{next(iter(self._lowered))}"]`.'
            raise create_error(
                "misplaced-statement",
                self.spec.find_first(st.Split),
                "this is one model for each group",
                hint,
            )
        return next(iter(self._lowered.values()))
