"""Checks for the optional libraries that some ways of fitting need."""

from importlib import import_module
from importlib.util import find_spec

from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.nodes import Node

_MODULES = {
    "comparables": ("lightgbm", "sklearn"),
    "dask": ("distributed", "cryptography"),
    "jax": ("jax",),
    "serve": ("starlette", "uvicorn", "plotly"),
}


def has_extra(extra: str) -> bool:
    return all(find_spec(module) for module in _MODULES[extra])


def require_extra(extra: str, purpose: str, node: Node | None = None, load: bool = False) -> None:
    """Raise `missing-extra` unless the libraries of `extra` are installed.

    They are imported only if `load` is set, because that is slow.
    """
    for module in _MODULES[extra]:
        try:
            if load:
                import_module(module)
            elif not find_spec(module):
                raise ImportError("it is not installed")
        except (ImportError, OSError) as failure:  # OSError: LightGBM without its OpenMP library.
            message = f"{purpose} needs `{module}`, which cannot be imported: {failure}"
            hint = (
                f"Install the extra `choicec[{extra}]`: in choicec's folder, run "
                f'`pip install ".[{extra}]"`.'
            )
            raise create_error("missing-extra", node, message, hint) from None
