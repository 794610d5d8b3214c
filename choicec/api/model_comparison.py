"""Comparing fits, and fitting the variants of a sweep."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from choicec.analysis.evaluation import likelihood_ratio, model_comparison, spec_variants
from choicec.api.fit import Fit, SplitFit
from choicec.api.fit_requests import run_fit_requests
from choicec.api.model import compile_parametric_model
from choicec.api.specs import SpecLike, validate_spec
from choicec.compiler.data.readers import read_table
from choicec.dsl.diagnostics import (
    SpecError,
    SpecWarning,
    attach_source_context,
    create_diagnostic,
    create_error,
)
from choicec.execution.job_runner import JobRunner


def compare(
    fits: Mapping[str, Fit | SplitFit], *, workers: int | None = None, client: object = None
) -> pd.DataFrame:
    """Return the expected log predictive density (ELPD) of each of `fits`, highest first.

    Nested `mle` fits also get a likelihood-ratio test, in the `lr_` columns.
    `workers` and `client` specify where K-fold refits run, as in `Model.fit`.
    """
    if not isinstance(fits, Mapping) or not all(
        isinstance(fit, Fit | SplitFit) for fit in fits.values()
    ):
        hint = 'Pass fits of regression, choice or sales models by name: {"flat": a, "nested": b}.'
        raise create_error(
            "not-comparable", None, "`compare` takes a mapping of names to fits", hint
        )
    group_fits = {
        str(name): [
            group_fit.fitted for group_fit in ([fit] if isinstance(fit, Fit) else fit.values())
        ]
        for name, fit in fits.items()
    }
    with JobRunner(workers, client) as executor:
        table, diagnostics = model_comparison.compare_models(group_fits, executor)
    for warning in diagnostics:
        warnings.warn(str(warning), SpecWarning, stacklevel=2)
    ratio_tests, notes = likelihood_ratio.tabulate_ratio_tests(group_fits)
    table = table.join(ratio_tests).rename_axis("model")
    table.attrs = {"diagnostics": diagnostics, "notes": notes}
    return table


def sweep(
    spec: SpecLike,
    data: object = None,
    *,
    pooling: str | None = None,
    nesting: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Fit every pooling of the term `pooling`, or with `nesting` every order of the nesting
    columns, and return the fits by name for `compare`.

    `settings` are those of `Model.fit`. A variant that is unidentified, or whose fit fails, is
    skipped with a warning.
    """
    flat_spec, _ = validate_spec(spec)
    with attach_source_context(flat_spec):
        if (pooling is None) != nesting:
            raise create_error(
                "bad-option", None, "a sweep is over one thing", "Give `pooling` or `nesting`."
            )
        variants = (
            spec_variants.build_nesting_variants(flat_spec)
            if pooling is None
            else spec_variants.build_pooling_variants(flat_spec, pooling)
        )
        table, models = read_table(flat_spec, data), {}
    for name, variant in variants.items():
        try:
            models[name] = compile_parametric_model(variant, table)
        except SpecError as failure:
            if failure.diagnostics[0].code != "unidentified":
                raise
            _warn_skipped_variant(name, failure)
    requests = {name: model._build_fit_request() for name, model in models.items()}
    with attach_source_context(flat_spec):
        run_fit_requests(list(requests.values()), **settings)
    fits, failures = {}, []
    for name, request in requests.items():
        # A variant that lacks a group predicts other rows, so it could not be compared.
        failed = [
            outcome for outcome in request.outcomes.values() if isinstance(outcome, SpecError)
        ]
        if failed:
            failures.append((name, failed[0]))
        else:
            fits[name] = models[name]._collect_fit(request)
    if failures and not fits:
        with attach_source_context(flat_spec):
            raise failures[0][1]
    for name, cause in failures:
        _warn_skipped_variant(name, cause)
    return fits


def _warn_skipped_variant(name: str, failure: SpecError) -> None:
    message = f"`{name}` is left out: {failure.diagnostics[0].message}"
    skipped = create_diagnostic("unreliable-comparison", None, message, "The others are compared.")
    warnings.warn(str(skipped), SpecWarning, stacklevel=3)
