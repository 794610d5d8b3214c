"""Each effect process, by the name that a `RandomEffectGroup` holds."""

from choicec.compiler.parameters.processes.correlated import CorrelatedProcess
from choicec.compiler.parameters.processes.independent import IndependentProcess
from choicec.compiler.parameters.processes.markov import AutoregressiveProcess, RandomWalkProcess
from choicec.compiler.parameters.processes.protocol import EffectProcess
from choicec.compiler.predictors.pooling import RandomEffectGroup

PROCESSES: dict[str, EffectProcess] = {
    "independent": IndependentProcess(),
    "correlated": CorrelatedProcess(),
    "random_walk": RandomWalkProcess(),
    "ar1": AutoregressiveProcess(),
}


def get_process(grouping: RandomEffectGroup) -> EffectProcess:
    return PROCESSES[grouping.process]
