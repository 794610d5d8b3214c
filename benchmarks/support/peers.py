"""The models that an expert would write by hand in PyMC, with priors like choicec's defaults."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def _build_attribute_array(frame, attributes, labels):
    columns = [[frame[f"{name}_{label}"] for name in attributes] for label in labels]
    chosen = pd.Index(labels).get_indexer(frame["choice"].astype(str))
    return np.array(columns, dtype=float).transpose(2, 0, 1).copy(), chosen


def _compute_within_case_sd(x):
    return np.sqrt(((x - x.mean(axis=1, keepdims=True)) ** 2).mean(axis=(0, 1)))


def build_nested_logit(frame, attributes, nests):
    """One `logsumexp` a nest and a `Categorical`; nothing is stored but the parameters."""
    labels = [label for nest in nests for label in nest]
    x, chosen = _build_attribute_array(frame, attributes, labels)
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 5, shape=len(labels) - 1)
        beta = pm.Normal("beta", 0, 2.5 / _compute_within_case_sd(x))
        lambdas = pm.Beta("lambdas", 2, 1, shape=sum(len(nest) > 1 for nest in nests))
        utility = pm.Data("x", x) @ beta + pt.concatenate([intercept, [0.0]])
        within, values, start = [], [], 0
        for number, nest in enumerate(nests):
            scale = lambdas[number] if len(nest) > 1 else 1.0
            scaled = utility[:, start : start + len(nest)] / scale
            log_sum = pt.logsumexp(scaled, axis=1, keepdims=True)
            within.append(scaled - log_sum)
            values.append(scale * log_sum)
            start += len(nest)
        top = pt.logsumexp(pt.concatenate(values, axis=1), axis=1, keepdims=True)
        log_p = pt.concatenate([w + v - top for w, v in zip(within, values, strict=True)], axis=1)
        pm.Categorical("choice", logit_p=log_p, observed=chosen)
    return model


def build_mixed_logit(frame, attributes, labels, person):
    """Independent normal tastes, non-centred."""
    (x, chosen), (person_index, people) = (
        _build_attribute_array(frame, attributes, labels),
        pd.factorize(frame[person]),
    )
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 2.5 / _compute_within_case_sd(x))
        sd = pm.HalfStudentT("sd", nu=4, sigma=1 / _compute_within_case_sd(x))
        z = pm.Normal("z", shape=(len(people), len(attributes)))
        coefficients = pm.Deterministic("taste", mean + sd * z)
        pm.Categorical(
            "choice", logit_p=(x * coefficients[person_index][:, None]).sum(axis=2), observed=chosen
        )
    return model
