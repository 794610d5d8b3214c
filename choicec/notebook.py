"""The `%%choice` cell magic, which `%load_ext choicec` switches on."""

import sys
from typing import Any

from choicec.api import specs
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st


def load_ipython_extension(shell: Any) -> None:
    from IPython.core.error import UsageError

    def choice(line: str, cell: str) -> object:
        """`%%choice [NAME] [--data FRAME]`: the cell is a spec.

        With data, from the variable FRAME or a `data` statement, the result is a Model.
        Without, it is a checked Spec. It is shown, or stored in the variable NAME.
        """
        match line.replace("--data=", "--data ").split():
            case [*names, "--data" | "-d", frame] | ["--data" | "-d", frame, *names]:
                if frame not in shell.user_ns:
                    raise UsageError(f"there is no variable `{frame}`")
                data = shell.user_ns[frame]
            case words:
                names, data = words, None
        if len(names) > 1 or not all(name.isidentifier() for name in names):
            raise UsageError("write `%%choice NAME --data FRAME`; both parts are optional")
        try:
            result = _compile_cell(cell, data)
        except SpecError as failure:
            raise UsageError(f"the spec has errors\n\n{failure}") from None
        shell.user_ns.update(dict.fromkeys(names, result))
        return None if names else result

    shell.register_magic_function(choice, "cell")


def _compile_cell(text: str, data: object) -> object:
    spec, diagnostics = specs.validate_spec(specs.parse(text))
    result: object = spec
    if data is not None or spec.find_first(st.Data):
        from choicec.api.model import compile

        model = compile(spec, data)
        result, diagnostics = model, model.diagnostics
    for warning in diagnostics:
        print(warning.render(spec.sources), file=sys.stderr)
    return result
