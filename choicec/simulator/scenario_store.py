"""Named scenarios, in a JSON file beside the fit."""

from pathlib import Path
from threading import Lock
from typing import Literal

from pydantic import ValidationError

from choicec.dsl.diagnostics import create_error
from choicec.simulator.state import NamedScenario, Record
from choicec.storage.atomic_write import replace_atomically

MAX_SAVED_SCENARIOS = 500


class _StoreFile(Record):
    choicec_scenarios_version: Literal[1]
    scenarios: list[NamedScenario]


class ScenarioStore:
    """Each operation reads the file again, so it keeps what another browser has saved."""

    def __init__(self, fit_path: Path) -> None:
        self.path = fit_path.absolute().with_name(f"{fit_path.stem}.scenarios.json")
        self._lock = Lock()

    def read_scenarios(self) -> list[NamedScenario]:
        try:
            return _StoreFile.model_validate_json(self.path.read_bytes()).scenarios
        except FileNotFoundError:
            return []
        except (OSError, ValidationError) as failure:
            reason = failure.strerror if isinstance(failure, OSError) else "it has another format"
            message = f"cannot read saved scenarios from {self.path.name}: {reason}"
            raise create_error("file-exists", None, message, "Move that file away.") from None

    def save_scenario(self, scenario: NamedScenario, overwrite: bool) -> bool:
        """Return False, and write nothing, if the name is taken and `overwrite` is false."""
        with self._lock:
            by_name = {saved.name: saved for saved in self.read_scenarios()}
            if scenario.name in by_name and not overwrite:
                return False
            by_name[scenario.name] = scenario
            if len(by_name) > MAX_SAVED_SCENARIOS:
                message = f"a fit can have at most {MAX_SAVED_SCENARIOS} saved scenarios"
                raise create_error("limit", None, message, "Delete one first.")
            self._write_scenarios(list(by_name.values()))
            return True

    def delete_scenario(self, name: str) -> None:
        with self._lock:
            self._write_scenarios([x for x in self.read_scenarios() if x.name != name])

    def _write_scenarios(self, scenarios: list[NamedScenario]) -> None:
        contents = _StoreFile(choicec_scenarios_version=1, scenarios=scenarios)
        with replace_atomically(self.path) as temporary_path:
            temporary_path.write_text(contents.model_dump_json(indent=1), encoding="utf-8")
