"""`optimize` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from choicec.cli import options, output
from choicec.cli.fit_io import ensure_fitted, list_input_paths, open_fit, open_source, show_table
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.paths import resolve_input_paths
from choicec.storage.outputs import OutputKind, open_output


def optimize(
    fit: options.FitPath,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Default: the spec's only one.")
    ] = None,
    data: options.NewData = None,
    draws: options.DrawsUsed = None,
    out: options.TableOut = None,
    force: options.Force = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Find the prices that an `optimize` block asks for."""
    import pandas as pd

    from choicec.report.query_results import build_recommendation_record, format_recommendation
    from choicec.report.text import format_group_heading

    loaded_fit = open_fit(fit, out, data, force=force)
    names = [name] if name else [block.name.text for block in loaded_fit.spec.find_all(st.Optimize)]
    if len(names) != 1:
        hint = (
            f"Name one: {', '.join(names)}." if names else "Add an `optimize` block, and fit again."
        )
        raise create_error("bad-option", None, f"the spec has {len(names)} `optimize` blocks", hint)
    result = loaded_fit.optimize(names[0], data=data, draws=draws)
    groups = result if isinstance(result, dict) else {None: result}
    if out:
        by_group = {group: recommendation.prices for group, recommendation in groups.items()}
        prices = (
            by_group[None] if None in groups else pd.concat(by_group, names=["group"]).droplevel(1)
        )
        output.write_table(prices, out, list_input_paths(loaded_fit), force)
    if form == options.Format.JSON:
        group_records = [
            {"group": group, **build_recommendation_record(recommendation)}
            for group, recommendation in groups.items()
        ]
        output.print_json(
            build_recommendation_record(result) if None in groups else {"groups": group_records}
        )
    else:
        output.print_text(
            "\n\n".join(
                format_group_heading(g) + format_recommendation(recommendation)
                for g, recommendation in groups.items()
            )
        )
    output.show_diagnostics(
        (x for recommendation in groups.values() for x in recommendation.diagnostics),
        loaded_fit.spec.sources,
    )


@options.add_fit_options
def compare(
    paths: Annotated[list[Path], typer.Argument(metavar="FIT...", help="Saved fits or specs.")],
    how: options.FitOptions,
    pooling: Annotated[
        str | None, typer.Option("--pooling", metavar="TERM", help="Try every pooling of a term.")
    ] = None,
    nesting: Annotated[
        bool, typer.Option("--nesting", help="Try every order of the nesting columns.")
    ] = False,
    data: options.DataOption = None,
    plot: Annotated[
        Path | None, typer.Option("--plot", help="With --pooling: a PNG of the shrinkage.")
    ] = None,
    out: options.TableOut = None,
    force: options.Force = False,
    form: options.FormatOption = options.Format.TEXT,
) -> None:
    """Rank models by how well they predict cases left out of the fit."""
    import warnings

    from choicec.api import model_comparison
    from choicec.api.specs import load

    settings = how.settings | how.execution_options | {"checkpoint": how.checkpoint}
    if (len(paths) == 1) != bool(pooling or nesting):
        raise typer.BadParameter("give two or more models, or one spec with --pooling or --nesting")
    if plot and not pooling:
        raise typer.BadParameter("it goes with --pooling", param_hint="--plot")
    outputs = [(out, OutputKind.TABLE), (plot, OutputKind.PLOT)]
    if len(paths) == 1:
        spec = load(paths[0])
        output.validate_outputs(outputs, resolve_input_paths(spec, data), force)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fits = model_comparison.sweep(spec, data, pooling=pooling, nesting=nesting, **settings)
        for skipped in (
            str(w.message) for w in caught if "unreliable-comparison" in str(w.message)
        ):
            output.print_stderr(skipped)
    else:
        has_unique_stems = len({path.stem for path in paths}) == len(paths)
        sources = {p.stem if has_unique_stems else str(p): open_source(p, data) for p in paths}
        input_paths = [path for source in sources.values() for path in list_input_paths(source)]
        output.validate_outputs(outputs, [*input_paths, *filter(None, [data])], force)
        fits = {name: ensure_fitted(source, **settings) for name, source in sources.items()}
    table = model_comparison.compare(fits, **how.execution_options)
    if plot and pooling:
        from choicec.analysis.plots import plot_shrinkage

        summaries = {name: fit.summary() for name, fit in fits.items()}
        figure = plot_shrinkage(summaries, pooling.partition(" by ")[0].strip())
        with open_output(plot, OutputKind.PLOT, force=force) as temporary_path:
            temporary_path.write_bytes(figure.png())
    show_table(next(iter(fits.values())), table, out, form, force)


COMMANDS = (optimize, compare)
