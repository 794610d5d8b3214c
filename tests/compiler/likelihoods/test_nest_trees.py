"""Random trees with random availability, against the plain recursive oracle."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from choicec.compiler.expressions.symbolic import NumpyInterpreter
from choicec.compiler.likelihoods.nested_logit.tensors.ops import TreeStructure, build_pointwise_op
from choicec.inference.parameter_mapping import build_parameter_vector
from tests import oracle
from tests.support import compile_text, disable_pytensor_compilation

MARKETS = 7


class Example:
    """Sales under a random tree. The first two markets offer everything, so it is identified."""

    def __init__(self, seed, depth, family):
        rng = np.random.default_rng(seed)
        self.tree, lambdas = oracle.generate_tree(rng, depth)
        leaves, self.family = oracle.list_leaves(self.tree), family
        shape = MARKETS, len(leaves)
        acv = rng.choice([0, 0, 0.3, 1], shape)
        acv[:2], acv[:, -1] = 1, 1
        columns = {"x": rng.normal(size=shape), "acv": acv, "units": rng.poisson(3, shape)}
        index = pd.MultiIndex.from_product([range(MARKETS), leaves], names=["market", "sku"])
        self.frame = pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index)
        self.frame.loc[self.frame["acv"] == 0, ["x", "units"]] = np.nan, 0
        self.model = compile_text(
            f"sales units of sku per market\nfamily {family}\navailable acv\n"
            f"utility ~ x | 0\nnests {oracle.format_tree(self.tree)}",
            self.frame,
        )
        self.values = {"x": rng.normal()} | {f"lambda[{n}]": x for n, x in lambdas.items()}
        self.values |= {"concentration": 9.0} if family == "dirichlet_multinomial" else {}
        self.direction = dict(zip(self.values, rng.normal(size=len(self.values)), strict=True))
        self.lowered = self.model._get_single_lowered()
        self.packed = self.lowered.pack_likelihood(self.lowered.design.shares)
        self.constant = self.lowered.design.shares.constant.sum()

    def perturb_values(self, step):
        return {name: x + step * self.direction[name] for name, x in self.values.items()}

    def compute_expected_logp(self, values):
        lambdas, total = {name[7:-1]: value for name, value in values.items()}, 0.0
        for _, market in self.frame.groupby("market"):
            rows = market.droplevel("market")
            utility = (values["x"] * rows["x"]).to_dict()
            logs = oracle.compute_log_probabilities(
                self.tree, utility, lambdas, rows["acv"].to_dict()
            )
            p, sold = np.exp(list(logs.values())), rows["units"][list(logs)].to_numpy(int)
            if self.family == "multinomial":
                total += stats.multinomial.logpmf(sold, sold.sum(), p / p.sum())
            elif sold.any():
                alpha = values["concentration"] * p
                total += stats.dirichlet_multinomial.logpmf(sold, alpha, sold.sum())
        return total

    def compute_kernel_inputs(self, values):
        design = self.lowered.design
        complete = design.parameters.expand_draws(build_parameter_vector(design, values, None))
        return NumpyInterpreter(complete)(self.packed.inputs)[0]

    def assert_matches_oracle(self, value, gradient, step=1e-6):
        """Of the likelihood, less its constant, in the kernel's inputs."""
        forward, backward = self.perturb_values(step), self.perturb_values(-step)
        assert value + self.constant == pytest.approx(
            self.compute_expected_logp(self.values), rel=1e-10
        )
        assert gradient @ (
            self.compute_kernel_inputs(forward) - self.compute_kernel_inputs(backward)
        ) / (2 * step) == pytest.approx(
            (self.compute_expected_logp(forward) - self.compute_expected_logp(backward))
            / (2 * step),
            rel=1e-5,
            abs=1e-4,
        )

    def check_graph(self, mode):
        packed, x = self.packed, pt.dvector()
        shape = TreeStructure(
            packed.predictor.entries, packed.starts, packed.children, packed.is_overdispersed
        )
        data = packed.predictor.columns, packed.predictor.indexes, packed.counts
        total = (build_pointwise_op(shape)(x, *map(pytensor.shared, data)) * packed.weights).sum()
        function = pytensor.function([x], [total, pt.grad(total, x)], mode=mode)
        value, gradient = function(self.compute_kernel_inputs(self.values))
        self.assert_matches_oracle(float(value), np.asarray(gradient))


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    depth=st.integers(0, 6),
    family=st.sampled_from(["multinomial", "dirichlet_multinomial"]),
)
def test_the_kernel_matches_the_oracle(seed, depth, family):
    example = Example(seed, depth, family)
    gradient = np.zeros(example.packed.inputs.size)
    example.assert_matches_oracle(
        example.packed.build_kernel()(example.compute_kernel_inputs(example.values), gradient),
        gradient,
    )


@pytest.mark.parametrize("depth", range(7))
def test_the_portable_graph_matches_the_oracle(depth):
    family = "dirichlet_multinomial" if depth % 2 else "multinomial"
    with disable_pytensor_compilation():
        Example(depth, depth, family).check_graph("FAST_COMPILE")


@pytest.mark.parametrize("mode", ["JAX", "NUMBA"])
@pytest.mark.slow
def test_compiled_back_ends_match_the_oracle(mode):
    Example(11, 3, "multinomial").check_graph(mode)


def test_sparse_choice_sets_are_packed_into_few_slots():
    rng = np.random.default_rng(0)
    tree = {f"n{n}": dict.fromkeys(f"p{n}x{j}" for j in range(20)) for n in range(3)}
    lambdas, cases, expected = {"n0": 0.4, "n1": 0.6, "n2": 0.9}, [], 0.0
    for case in range(150):
        choice_set = rng.choice(oracle.list_leaves(tree), 4, replace=False)
        x = rng.normal(size=4)
        utility = dict(zip(choice_set, 0.7 * x, strict=True))
        expected += oracle.compute_log_probabilities(tree, utility, lambdas)[choice_set[0]]
        cases.append(pd.DataFrame({"id": case, "alt": choice_set, "x": x, "chosen": [1, 0, 0, 0]}))
    text = f"choice chosen of alt per id\nutility ~ x | 0\nnests {oracle.format_tree(tree)}"
    model = compile_text(text, pd.concat(cases))
    assert (
        model._get_single_lowered()
        .pack_likelihood(model._get_single_lowered().design.shares)
        .grid.slot_count
        <= 12
    )
    values = {"x": 0.7} | {f"lambda[{name}]": value for name, value in lambdas.items()}
    assert model.log_likelihood(values) == pytest.approx(expected, rel=1e-12)
