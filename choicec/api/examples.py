"""The bundled examples: each is a spec, or a directory of specs, with its input files."""

from importlib.resources import files
from pathlib import Path

from choicec.api.specs import load
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import resolve_statement_path
from choicec.storage.atomic_write import replace_atomically

_DATA_SUFFIXES = (".csv", ".json")


def list_examples() -> dict[str, list[Path]]:
    """Return the spec paths of each example by name, omitting specs without a `data` statement."""
    spec_paths: dict[str, list[Path]] = {}
    for path in sorted(_get_examples_directory().rglob("*.choice")):
        if load(path).find_first(st.Data):
            name = path.relative_to(_get_examples_directory()).parts[0].removesuffix(".choice")
            spec_paths.setdefault(name, []).append(path)
    return spec_paths


def copy_example(name: str, output_directory: Path, force: bool = False) -> list[Path]:
    """Copy the example `name` into `output_directory` and return the new paths, specs first.

    The directory layout is preserved, so relative paths in the specs stay valid.
    """
    targets = {
        source: output_directory / source.relative_to(_get_examples_directory())
        for source in _list_example_files(name)
    }
    try:
        for source, target in targets.items():
            if not force and target.exists() and target.read_bytes() != source.read_bytes():
                hint = "Name another folder with `--out`, or replace it with `--force`."
                raise create_error("file-exists", None, f"{target} already exists", hint)
        for target in targets.values():
            target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        message = f"cannot write {failure.filename}: {failure.strerror}"
        raise create_error(
            "unwritable-file", None, message, "Name another folder with `--out`."
        ) from None
    for source, target in targets.items():
        with replace_atomically(target) as temporary_path:
            temporary_path.write_bytes(source.read_bytes())
    return list(targets.values())


def _get_examples_directory() -> Path:
    return Path(str(files("choicec.examples"))).resolve()


def _list_example_files(name: str) -> list[Path]:
    examples = list_examples()
    if name not in examples:
        hint = f"The examples are {', '.join(examples)}."
        raise create_error("bad-option", None, f"there is no example `{name}`", hint)
    paths = list(examples[name])
    for spec in map(load, examples[name]):
        paths += [Path(source.file) for source in spec.sources if source.file]
        paths += map(resolve_statement_path, spec.find_all(st.Data))
    paths += [
        path
        for path in sorted(_get_examples_directory().glob(f"{name}/*"))
        if path.suffix in _DATA_SUFFIXES
    ]
    return list(dict.fromkeys(path.resolve() for path in paths))
