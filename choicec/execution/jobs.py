"""One fit as a unit of work, in this process or in another."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.runtime.thread_pool import count_available_cores, share_cores
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_error
from choicec.dsl.registry.settings import Sampling
from choicec.execution.partition_references import PartitionReference
from choicec.inference import driver
from choicec.inference.results import Method, Result
from choicec.inference.sampling.chains import ProgressCallback

JobOutcome = Result | SpecError


@dataclass(frozen=True)
class Job:
    lowered: LoweredDesign
    method: Method
    settings: Sampling
    spec_warnings: Sequence[Diagnostic] = ()

    def run_fit(self, progress: ProgressCallback) -> Result:
        return driver.fit_model(
            self.lowered, self.method, self.settings, progress, self.spec_warnings
        )

    def try_fit(self, progress: ProgressCallback) -> JobOutcome:
        """Run the fit, and return any exception as a `SpecError`, so that the other jobs
        continue.
        """
        try:
            return self.run_fit(progress)
        except SpecError as failure:
            return failure
        except Exception as failure:
            return wrap_exception(failure)

    def serialize_with_data(self) -> bytes:
        """Return the payload for `run_serialized_job`, with only this fit's rows of the data."""
        design = self.lowered.design.detach_from_table()
        return pickle.dumps((design, self.method, self.settings, self.spec_warnings))

    def serialize_with_reference(self) -> bytes | None:
        """Return a payload with a `PartitionReference` instead of the rows, or None if the data
        have no such partition.
        """
        if (reference := PartitionReference.from_design(self.lowered.design)) is None:
            return None
        return pickle.dumps((reference, self.method, self.settings, self.spec_warnings))


def wrap_exception(failure: BaseException) -> SpecError:
    message = f"the fit stopped with {type(failure).__name__}: {failure}"
    return create_error(
        "fit-failed", None, message, "Fit it alone to see more, and check its data."
    )


def run_serialized_job(
    payload: bytes, sender_version: str, blas_threads: int | None
) -> JobOutcome | None:
    """Run `payload` on a worker, if its version of choicec equals `sender_version`.

    Return None if the referenced partition is unreadable here, so that the client resends the job
    with its rows.
    """
    from threadpoolctl import threadpool_limits

    if (worker_version := version("choicec")) != sender_version:
        message = f"a worker has choicec {worker_version}, and this is {sender_version}"
        return create_error("cluster-failed", None, message, "Install one version everywhere.")
    design, *job_arguments = pickle.loads(payload)
    if isinstance(design, PartitionReference) and (design := design.load_design()) is None:
        return None
    # In a batch, the other cores have jobs of their own.
    with (
        threadpool_limits(blas_threads, "blas"),
        share_cores(count_available_cores() if blas_threads else 0),
    ):
        return Job(LoweredDesign(design), *job_arguments).try_fit(lambda _: None)
