"""Recognises the respondent and task columns of a survey by their names."""

import re
from collections.abc import Collection

from choicec.compiler.data.table import normalize_name

_PERSON_PATTERN = re.compile(
    r"(sys_)?(resp|respondent|person|participant|subject|individual|panell?ist|user|case|u?id"
    r"|customer|consumer)_?(id|no|num|number)?"
)
_TASK_PATTERN = re.compile(
    r"(choice_?)?(task|set|question|ques|screen|scenario|trial|obs|q)_?(id|no|num|number)?"
)


def find_matching_column(columns: Collection[str], pattern: re.Pattern[str]) -> str | None:
    """Return the first of `columns` whose normalised name matches `pattern` in full."""
    return next((name for name in columns if pattern.fullmatch(normalize_name(name))), None)


def find_survey_keys(columns: Collection[str]) -> list[str]:
    """Return the respondent column, then the task column if any. Empty without a respondent."""
    person, task = (find_matching_column(columns, x) for x in (_PERSON_PATTERN, _TASK_PATTERN))
    return [name for name in (person, task) if name] if person else []
