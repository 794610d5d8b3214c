"""A progress bar on standard error, shown only in a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def open_progress_bar(enabled: bool) -> Iterator[Callable[[str, float], None]]:
    """Yields a function that takes the current step's name and the fraction done."""
    if not enabled or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda step, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from choicec.compiler.runtime.compilation import observe_compilation

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Preparing", total=1)

        @contextmanager
        def show_compilation() -> Iterator[None]:
            compilation_task = bar.add_task("Compiling kernels (first use only)", total=None)
            yield
            bar.remove_task(compilation_task)

        with observe_compilation(show_compilation):
            yield lambda step, done: bar.update(task, description=step, completed=done)
