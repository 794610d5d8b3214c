"""Atomic file replacement, so that a failed write leaves the existing file intact."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from choicec.dsl.diagnostics import create_error


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` if the block
    succeeds.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(6)}-{target.name[-100:]}")
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        temporary_path.touch(exist_ok=False)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as failure:
        message = f"cannot write {path}: {os.strerror(failure.errno) if failure.errno else failure}"
        raise create_error(
            "unwritable-file", None, message, "Check the folder and its free space."
        ) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
