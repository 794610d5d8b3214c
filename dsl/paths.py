"""The files that a spec reads."""

import os
from pathlib import Path

from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec, resolve_statement_path


def list_spec_paths(spec: Spec) -> list[Path]:
    """Return the paths of `spec`, its bases, and its tables, unresolved."""
    nodes = (node for statement in spec.statements for node in statement.walk())
    tables = [
        resolve_statement_path(node)
        for node in nodes
        if isinstance(node, st.Data | st.Market | st.Consumers | st.Plan | st.AddUpTo)
        and node.path is not None
    ]
    return [*(Path(source.file) for source in spec.sources if source.file), *tables]


def resolve_input_paths(spec: Spec, *data: object) -> tuple[Path, ...]:
    """Return the absolute paths of the files of `spec`, and of the paths among `data`."""
    data_paths = [item for item in data if isinstance(item, str | os.PathLike)]
    paths = (os.fspath(path) for path in [*list_spec_paths(spec), *data_paths])
    return tuple(dict.fromkeys(Path(os.path.realpath(path)) for path in paths if "\0" not in path))
