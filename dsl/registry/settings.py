"""The option blocks: `sample { ... }` and `data "file" { ... }`."""

import codecs
from collections.abc import Mapping
from typing import Literal

from pydantic import Field, ValidationError, field_validator

from choicec.dsl import limits
from choicec.dsl.diagnostics import SpecError, create_diagnostic, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Text, get_literal_label, get_literal_number
from choicec.dsl.ir.nodes import Frozen
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec, get_options


class Sampling(Frozen):
    draws: int = Field(default=1000, ge=4, le=10_000_000)
    tune: int | None = Field(default=None, ge=10, le=10_000_000)
    chains: int = Field(default=4, ge=1, le=256)
    seed: int | None = Field(default=None, ge=0, lt=2**63)
    target_accept: float | None = Field(default=None, gt=0, lt=1)
    interval: float = Field(default=0.94, gt=0, lt=1)
    backend: Literal["numba", "jax"] = "numba"
    gmm_steps: int = Field(default=1, ge=1, le=2)


class DataOptions(Frozen):
    separator: str | None = Field(default=None, pattern=r"^[\t -~]$")
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    dates: Literal["day_first", "month_first", "year_first"] | None = None
    skip_rows: int = Field(default=0, ge=0, le=1000)
    letter_case: Literal["exact", "ignore"] | None = None

    @field_validator("separator", mode="before")
    @classmethod
    def _parse_tab_alias(cls, separator: object) -> object:
        # Strings are raw, so there is no other way to type a tab.
        return "\t" if separator in ("\\t", "tab") else separator

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("Name an encoding such as cp1252 or utf-16") from None


class ConsumerOptions(Frozen):
    points: int | None = Field(default=None, ge=2, le=100)
    draws: int | None = Field(default=None, ge=2, le=limits.MAX_CONSUMERS)


def parse_consumer_options(spec: Spec) -> ConsumerOptions:
    consumers = spec.find_first(st.Consumers)
    options = get_options(consumers.options if consumers else None)
    values = {name: parse_option_value(value) for name, value in options.items()}
    return validate_options(ConsumerOptions, values, options)


def parse_sampling_settings(spec: Spec, overrides: Mapping[str, object] | None = None) -> Sampling:
    sample = spec.find_first(st.Sample)
    options = get_options(sample.options if sample else None)
    override_values = {
        name: value for name, value in (overrides or {}).items() if value is not None
    }
    option_values = {name: parse_option_value(value) for name, value in options.items()}
    source_nodes = {name: value for name, value in options.items() if name not in override_values}
    return validate_options(Sampling, option_values | override_values, source_nodes)


def parse_data_options(spec: Spec) -> DataOptions:
    data = spec.find_first(st.Data)
    options = get_options(data.options if data else None)
    texts = {
        name: get_literal_label(value) or format_expression(value)
        for name, value in options.items()
    }
    return validate_options(DataOptions, texts, options)


def parse_option_value(value: Expression) -> object:
    number = get_literal_number(value)
    if number is None:
        return value.value if isinstance(value, Text) else format_expression(value)
    return int(format_expression(value)) if format_expression(value).isdigit() else number


def validate_options[T: Frozen](
    model: type[T], values: Mapping[str, object], source_nodes: Mapping[str, Expression]
) -> T:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        diagnostics = []
        for item in error.errors():
            name = str(item["loc"][0])
            if name in model.model_fields:
                message = f"`{name}` cannot be {item['input']}"
                hint = item["msg"].replace("Input", "It").removeprefix("Value error, ") + "."
                hint = "Give one character." if name == "separator" else hint
            else:
                message, hint = (
                    f"there is no option `{name}`",
                    suggest_name(name, model.model_fields),
                )
            diagnostics.append(
                create_diagnostic("bad-option", source_nodes.get(name), message, hint)
            )
        raise SpecError(diagnostics) from None
