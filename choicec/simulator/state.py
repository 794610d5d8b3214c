"""What a browser sends. The server keeps no session, so each request holds the whole state."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

MAX_ADDED_PRODUCTS = 100
MAX_COMPARED_SCENARIOS = 12

Text = Annotated[str, StringConstraints(max_length=1000)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Filter(Record):
    column: Text
    level: Text


class View(Record):
    """The markets that edits apply to and that results sum over."""

    start: Text | None = None
    end: Text | None = None
    """The first and last period; None is unbounded."""
    filters: tuple[Filter, ...] = ()
    shelf: Text | None = None
    """The name of a scenario in the spec, whose `market` table replaces the fitted products."""


class Edit(Record):
    product: Text
    column: Text
    text: Text
    """As typed, so that an invalid cell survives a reload."""


class Addition(Record):
    name: Name
    like: Text


class ScenarioState(Record):
    view: View = View()
    owner: Text | None = None
    edits: tuple[Edit, ...] = ()
    removed: tuple[Text, ...] = ()
    added: tuple[Addition, ...] = Field((), max_length=MAX_ADDED_PRODUCTS)
    rivals: Literal["fixed", "follow", "nash"] = "fixed"
    follow_fraction: float = Field(0.5, ge=0, le=1)


class NamedScenario(Record):
    name: Name
    state: ScenarioState


class SaveRequest(NamedScenario):
    overwrite: bool = False


class DeleteRequest(Record):
    name: Name


class ScenarioList(Record):
    scenarios: tuple[NamedScenario, ...] = Field(min_length=1, max_length=MAX_COMPARED_SCENARIOS)


class CurveRequest(Record):
    state: ScenarioState
    product: Text


class OptimizeRequest(Record):
    state: ScenarioState
    name: Text
