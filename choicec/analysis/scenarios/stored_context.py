"""Refuses an assignment that needs cells which a saved fit did not store."""

from choicec.compiler.design import Design
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.storage.stored_rows import find_columns


def validate_stored_context(fitted: Design, assign: st.Assign) -> None:
    """Raise if `assign` edits cells that `lag` or `cross` read, by a column that their rows lack.

    The rows that `keep` or `split by` excluded from `fitted` are saved with only some columns.
    """
    spec, table = fitted.spec, fitted.scope.rows.table
    stored_columns = set(table.context_columns)
    if stored_columns.isdisjoint(find_columns(spec, table, assign.column.name)):
        return
    for name in spec.find_source_columns(assign):
        if not stored_columns.issuperset(find_columns(spec, table, name)):
            message = (
                f"the saved fit holds no `{name}` for the excluded rows in which `lag` or `cross` "
                f"reads `{assign.column.name}`"
            )
            hint = "Write this scenario in the spec and fit again, or pass the rows as `data`."
            raise create_error("missing-value", assign, message, hint)
