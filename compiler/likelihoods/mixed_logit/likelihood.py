"""A mixed logit. Given each person's coefficients it is a nested logit, also in PyMC."""

from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.mixed_logit.packing import SimulatedLikelihood, Simulator
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.protocols import LikelihoodKernel
from choicec.compiler.likelihoods.scaled_logit.simulation import express_scaling_as_offset


class MixedLogitLikelihood(NestedLogitLikelihood):
    is_simulated = True

    def build_simulator(self, design: Design, draw_count: int, seed: int) -> Simulator:
        shares, parameters = express_scaling_as_offset(self, design.parameters)
        groupings = design.predictors.groupings
        return SimulatedLikelihood(shares, parameters, groupings, draw_count, seed)

    def build_kernel(self, density: LogPosterior) -> LikelihoodKernel:
        lowered = density.lowered
        if (simulator := lowered.simulator) is None:
            return super().build_kernel(density)
        inputs = simulator.build_inputs(lowered.graph.build_covariance_factor(lowered.integrated))
        return LikelihoodKernel(inputs, simulator.build_kernel(), simulator)
