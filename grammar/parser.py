"""The LALR parser, built once and cached."""

import os
from contextlib import suppress
from functools import cache
from logging import LogRecord
from pathlib import Path

from lark import Lark, Token, UnexpectedInput, logger

from choicec.grammar.cache import get_cache_directory


@cache
def get_statement_parser() -> Lark:
    grammar = Path(__file__).with_name("choice.lark").read_text(encoding="utf-8")
    cache_directory = get_cache_directory()
    location = (
        str(cache_directory / "parser.lark-cache") if os.access(cache_directory, os.W_OK) else False
    )
    # Lark carries on past a damaged or unwritable cache, but logs a traceback first.
    logger.addFilter(_is_non_cache_record)
    try:
        return Lark(grammar, parser="lalr", propagate_positions=True, cache=location)
    finally:
        logger.removeFilter(_is_non_cache_record)


def _is_non_cache_record(record: LogRecord) -> bool:
    return "cache" not in record.msg


def tokenize_statement(statement: str) -> list[Token]:
    """Return the tokens of `statement` up to the first syntax error.

    Keywords are contextual, so this runs the parser.
    """
    tokens: list[Token] = []
    with suppress(UnexpectedInput):
        for token in get_statement_parser().parse_interactive(statement).iter_parse():
            tokens.append(token)
    return tokens
