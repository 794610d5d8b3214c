"""Saves each result as it finishes, so that a rerun fits only the missing groups."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from choicec.compiler.arrays import Array
from choicec.dsl.diagnostics import create_error
from choicec.dsl.registry.settings import Sampling
from choicec.inference import driver
from choicec.inference.results import Method, Result
from choicec.storage.atomic_write import replace_atomically
from choicec.storage.fingerprints import GroupFingerprint
from choicec.storage.fit_context import FitContext
from choicec.storage.result_serialization import (
    deserialize_result,
    get_cluster_levels,
    serialize_result,
)

_NAMED_ARRAYS = ("auxiliaries", "statistics", "table")


class CheckpointStore:
    """A directory of results.

    Each file name is a hash of the result's inputs, so a stale file is never read.
    """

    def __init__(
        self, directory: Path, study: FitContext, method: Method, settings: Sampling
    ) -> None:
        self._directory, self._study = directory, study
        self._seed_path: Path | None = None
        self._create_directory()
        # Sampling may run longer unless `draws` was given, even as its default.
        self._run_key = [
            version("choicec"),
            study.hashes["spec"],
            method,
            "draws" in settings.model_fields_set,
        ]
        self.settings = self._resolve_seed(settings, method)

    def load_result(self, group: str | None) -> Result | None:
        """Return the saved result of `group`, or None if its file is missing or corrupt."""
        try:
            with np.load(self._get_result_path(group), allow_pickle=False) as saved:
                metadata = json.loads(saved["described"].tobytes())
                named_arrays = {
                    part: {name: saved[f"{part}_{n}"] for n, name in enumerate(names)}
                    for part, names in metadata["arrays"].items()
                }
                return deserialize_result(
                    metadata,
                    saved["draws"],
                    saved.get("holdout"),
                    unadjusted_draws=saved.get("unadjusted_draws"),
                    **named_arrays,
                )
        except OSError, EOFError, BadZipFile, KeyError, ValueError, TypeError:
            return None

    def save_result(self, group: str | None, result: Result) -> None:
        named_arrays: dict[str, dict[str, Array]] = {
            part: getattr(result, part) for part in _NAMED_ARRAYS
        }
        named_arrays["cluster_levels"] = get_cluster_levels(result)
        metadata = serialize_result(result) | {
            "arrays": {p: list(x) for p, x in named_arrays.items()}
        }
        arrays = {
            f"{p}_{n}": x
            for p, part_arrays in named_arrays.items()
            for n, x in enumerate(part_arrays.values())
        }
        optional = {"holdout": result.holdout, "unadjusted_draws": result.unadjusted_draws}
        arrays |= {name: values for name, values in optional.items() if values is not None}
        arrays["described"] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
        path = self._get_result_path(group)
        # A concurrent run that finished first may have removed the directory and its seed files.
        self._create_directory()
        self._write_seed(self.settings)
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, draws=result.draws, **arrays)  # type: ignore[arg-type]

    def delete_results(self, groups: Iterable[str | None]) -> None:
        """Delete this run's results for `groups`, and the directory if no other run has any."""
        with suppress(OSError):
            for group in groups:
                self._get_result_path(group).unlink(missing_ok=True)
            # Runs that differ only in their data share a seed file.
            if not any(self._directory.glob("*.npz")):
                if self._seed_path:
                    self._seed_path.unlink(missing_ok=True)
                self._directory.rmdir()

    def _create_directory(self) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as failure:
            message = f"cannot make the folder {self._directory}: {failure.strerror}"
            raise create_error("unwritable-file", None, message, "Name another folder.") from None

    def _write_seed(self, settings: Sampling, overwrite: bool = False) -> None:
        if self._seed_path and (overwrite or not self._seed_path.exists()):
            with replace_atomically(self._seed_path) as temporary_path:
                temporary_path.write_text(str(settings.seed))

    def _resolve_seed(self, settings: Sampling, method: Method) -> Sampling:
        """Return `settings` with a seed.

        If it has none, reuse the seed that the first attempt generated.
        """
        if settings.seed is not None:
            return settings
        path = self._seed_path = self._build_path(settings, [], "seed")
        with suppress(OSError, ValueError):
            return settings.model_copy(update={"seed": abs(int(path.read_text()))})
        settings = driver.resolve_seed(settings, method)
        self._write_seed(settings, overwrite=True)
        return settings

    def _get_result_path(self, group: str | None) -> Path:
        fingerprint = GroupFingerprint.from_design(self._study.get_design(group))
        data_hash = fingerprint.digest if fingerprint else self._study.hashes["data"]
        return self._build_path(self.settings, [group, data_hash], "npz")

    def _build_path(self, settings: Sampling, data: list[str | None], suffix: str) -> Path:
        key = json.dumps([self._run_key, settings.model_dump(), data], sort_keys=True)
        return self._directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.{suffix}"
