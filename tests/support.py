"""Helpers that compile a spec, fit it and extract results."""

import os
import warnings

import numpy as np
import pytest

import choicec
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.predictors.design_matrix import compute_linear_predictor


def disable_pytensor_compilation():
    """PyTensor then interprets its graphs, the inner ones too, which saves seconds for each."""
    import pytensor

    return pytensor.config.change_flags(mode="FAST_COMPILE", cxx="")


def compile_text(text, data=None):
    return choicec.compile(choicec.parse(text), data=data)


def fit_quietly(model, method="mle", **settings):
    """Fit `model` with `SpecWarning` suppressed; tests read warnings from the fit's
    `diagnostics`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", choicec.SpecWarning)
        return model.fit(method, **{"seed": 1, "progress": False} | settings)


def fit_spec(text, data=None, method="mle", **settings):
    return fit_quietly(compile_text(text, data), method, **settings)


def get_estimates(fit):
    return fit.summary()["estimate"].to_dict()


def get_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def get_compile_error(text, data):
    """Return the first error diagnostic from compiling `text` against `data`."""
    with pytest.raises(choicec.SpecError) as caught:
        compile_text(text, data)
    error = next(
        diagnostic for diagnostic in caught.value.diagnostics if diagnostic.severity == "error"
    )
    assert error.span and error.hint
    return error


def build_design(text, data):
    return compile_text(text, data)._get_single_lowered().design


def lower_spec(text, data, fast_forms=True):
    return LoweredDesign(build_design(text, data), fast_forms)


def build_model_matrix(text, data):
    """A regression's columns, by parameter name."""
    design = build_design(text, data)
    parameters, predictor = design.parameters, design.predictors.main
    row_count, unit = len(design.scope.rows), np.eye(parameters.size)
    return {
        name: compute_linear_predictor(predictor.common, unit[position], row_count)
        for term in predictor.terms
        if term.block
        for name, position in zip(term.block.names, term.block.positions, strict=True)
    }


def compute_numerical_gradient(function, x, step=1e-5):
    """The gradient by central differences."""
    return np.array(
        [(function(x + h) - function(x - h)) / (2 * step) for h in np.eye(len(x)) * step]
    )


def skip_outside_ci(reason):
    """Skip a test whose prerequisite is absent. With CI set, fail it instead."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
