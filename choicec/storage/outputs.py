"""Which existing files an output may replace: never an input, and by default only its own kind.

A saved fit and a report are recognised by their contents. A CSV file cannot carry a signature, so
the digests of tables and plots are appended to a manifest in the output directory.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from choicec.dsl.diagnostics import create_error
from choicec.storage.atomic_write import replace_atomically

MANIFEST_NAME = ".choicec-outputs"
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_MANIFEST_HEADER = "# SHA-256 digests of the files here that choicec wrote, and may replace.\n"
_REPORT_SIGNATURE = (
    b'<meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_REPORT_HEAD_BYTES = 1024
_FORCE_HINT = "Choose another path, or pass `--force` (`force=True` in Python)."


class OutputKind(StrEnum):
    FIT = "saved fit"
    REPORT = "report"
    TABLE = "table"
    ESTIMATES = "table of estimates"
    SIMULATION = "simulated table"
    PLOT = "plot"
    SPEC = "spec"
    """Written to be edited, so an existing one always counts as the user's."""


_MANIFEST_KINDS = (OutputKind.TABLE, OutputKind.ESTIMATES, OutputKind.SIMULATION, OutputKind.PLOT)


def validate_output(
    path: Path, kind: OutputKind, input_paths: Iterable[Path] = (), force: bool = False
) -> None:
    """Raise unless an output of `kind` can be written to `path` without losing a file.

    `force` allows replacing any file but one of `input_paths`.
    """
    target = Path(os.path.realpath(path))
    for input_path in input_paths:
        if is_same_file(target, input_path):
            message = f"{path} is already an input"
        elif any(is_same_file(directory, input_path) for directory in target.parents):
            message = f"{path} is inside the input directory {input_path}"
        else:
            continue
        raise create_error(
            "file-exists", None, message, "Choose another path: inputs are never replaced."
        )
    _validate_writable(path, target)
    if not force and os.path.exists(target) and not _is_replaceable(target, kind):
        message = f"{path} already exists"
        if kind != OutputKind.SPEC:
            message += f", and is not a {kind} as choicec wrote it"
        raise create_error("file-exists", None, message, _FORCE_HINT)
    _validate_suffix(path, kind, force)


@contextmanager
def open_output(
    path: Path, kind: OutputKind, input_paths: Iterable[Path] = (), force: bool = False
) -> Iterator[Path]:
    """Call `validate_output`, then yield a temporary path that replaces `path` on success."""
    validate_output(path, kind, input_paths, force)
    with replace_atomically(path) as temporary_path:
        yield temporary_path
        if kind in _MANIFEST_KINDS:
            target = path.resolve()
            _append_to_manifest(target.parent, _compute_digest(temporary_path, target.name, kind))


def is_same_file(first: Path, second: Path) -> bool:
    """Compare by inode where both exist, which covers links and case-insensitive file systems."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)
    except ValueError:  # A null byte in a path from a spec.
        return False


def is_saved_fit(path: Path) -> bool:
    import h5py

    with suppress(OSError, KeyError, ValueError, RuntimeError):
        if path.is_file():
            with path.open("rb") as file, h5py.File(file, "r") as tree:
                return "format_version" in tree["choicec"].attrs
    return False


def _validate_writable(path: Path, target: Path) -> None:
    exists = os.path.exists(target)
    if exists and not target.is_file():
        reason = "it is a folder" if target.is_dir() else "it is not a regular file"
    elif not target.parent.is_dir():
        reason = f"there is no folder {path.parent}"
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        reason = "its folder is read-only"
    elif exists and not os.access(target, os.W_OK):
        reason = "it is read-only"
    else:
        return
    raise create_error(
        "unwritable-file", None, f"cannot write {path}: {reason}", "Name another file."
    )


def _validate_suffix(path: Path, kind: OutputKind, force: bool) -> None:
    suffix = path.suffix.lower()
    if kind in (OutputKind.TABLE, OutputKind.SIMULATION) and suffix not in TABLE_SUFFIXES:
        message = f"cannot tell which format to write {path} in"
        raise create_error(
            "unwritable-file", None, message, "End its name in .csv, .tsv or .parquet."
        )
    if kind == OutputKind.ESTIMATES and suffix not in (".md", ".tex", ".xlsx"):
        message = f"cannot tell which format to write {path} in"
        raise create_error("unwritable-file", None, message, "End its name in .md, .tex or .xlsx.")
    if kind == OutputKind.FIT and suffix in (*TABLE_SUFFIXES, ".xlsx", ".choice") and not force:
        message = f"a saved fit is a netCDF file, and {path} is named as a {suffix} file"
        raise create_error("unwritable-file", None, message, "End its name in .nc.")


def _is_replaceable(path: Path, kind: OutputKind) -> bool:
    """Whether the file at `path` is empty, or an earlier output of `kind`."""
    with suppress(OSError):
        if not path.stat().st_size:
            return True
        if kind == OutputKind.FIT:
            return is_saved_fit(path)
        if kind == OutputKind.REPORT:
            with path.open("rb") as file:
                return _REPORT_SIGNATURE in file.read(_REPORT_HEAD_BYTES)
        if kind in _MANIFEST_KINDS:
            digests = (path.parent / MANIFEST_NAME).read_bytes()
            return _compute_digest(path, path.name, kind).encode() in digests
    return False


def _compute_digest(path: Path, name: str, kind: OutputKind) -> str:
    """Hash the contents of `path` with the output's `name` and `kind`."""
    prefix = os.fsencode(f"{kind}/{name}/")
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(prefix)).hexdigest()


def _append_to_manifest(directory: Path, digest: str) -> None:
    """Append, so that concurrent commands need no lock. After a failure, a rerun needs `force`."""
    manifest = directory / MANIFEST_NAME
    if not manifest.is_symlink():
        with suppress(OSError), manifest.open("a", encoding="ascii") as file:
            file.write(f"{'' if file.tell() else _MANIFEST_HEADER}{digest}\n")
