"""Fits every group of one or more models as a single batch of jobs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from choicec.api.progress import open_progress_bar
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_error, suggest_name
from choicec.dsl.registry.settings import parse_sampling_settings
from choicec.execution.job_runner import JobRunner
from choicec.execution.jobs import Job, JobOutcome
from choicec.execution.optional_dependencies import require_extra
from choicec.inference import driver
from choicec.inference.results import METHODS
from choicec.storage.fit_context import FitContext

if TYPE_CHECKING:
    from choicec.execution.checkpoints import CheckpointStore


@dataclass
class FitRequest:
    """A model to fit. `run_fit_requests` stores each group's result in `outcomes`."""

    study: FitContext
    lowered: Mapping[str | None, LoweredDesign]
    compile_diagnostics: Sequence[Diagnostic]
    outcomes: dict[str | None, JobOutcome] = field(default_factory=dict)


def run_fit_requests(
    requests: Sequence[FitRequest],
    method: str = "nuts",
    *,
    workers: int | None = None,
    client: object = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **overrides: object,
) -> None:
    """Fit every group of `requests` and store the results in each request's `outcomes`.

    The other arguments are those of `Model.fit`.
    """
    if method not in METHODS:
        message = f"there is no method `{method}`"
        raise create_error("bad-option", None, message, suggest_name(str(method), METHODS))
    executor = JobRunner(workers, client)
    jobs: dict[tuple[int, str | None], Job] = {}
    stores: dict[int, CheckpointStore] = {}
    for request_index, request in enumerate(requests):
        settings = parse_sampling_settings(request.study.spec, overrides)
        if overrides.get("backend") == "jax" and method != "nuts":
            message = f"the back end `jax` only samples, so it cannot fit by `{method}`"
            raise create_error("bad-option", None, message, "Use `nuts`, or leave `backend` out.")
        if overrides.get("gmm_steps") is not None and method != "gmm":
            message = f"`gmm_steps` does not apply to the method `{method}`"
            raise create_error("bad-option", None, message, "Use `gmm`, or leave it out.")
        if settings.backend == "jax" and method == "nuts" and client is None:
            require_extra("jax", "the back end `jax`")
        if checkpoint is not None:
            from choicec.execution import checkpoints

            store = checkpoints.CheckpointStore(Path(checkpoint), request.study, method, settings)
            stores[request_index], settings = store, store.settings
        settings = driver.resolve_seed(settings, method)
        for group, lowered in request.lowered.items():
            if stores and (saved := stores[request_index].load_result(group)):
                request.outcomes[group] = saved
            else:
                jobs[request_index, group] = Job(
                    lowered, method, settings, request.compile_diagnostics
                )
    group_count = sum(len(request.lowered) for request in requests)
    finished_count = group_count - len(jobs)
    with executor, open_progress_bar(progress) as update_progress:

        def report_progress(key: tuple[int, str | None], fraction_done: float) -> None:
            update_progress(
                f"Sampling {key[1] or ''}", (finished_count + fraction_done) / group_count
            )

        for (request_index, group), outcome in executor.run_jobs(
            jobs, report_progress, is_single_fit=group_count == 1
        ):
            requests[request_index].outcomes[group] = outcome
            if stores and not isinstance(outcome, SpecError):
                stores[request_index].save_result(group, outcome)
            finished_count += 1
            report_progress((request_index, group), 0)
