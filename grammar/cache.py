"""The cache directory for parser tables and compiled kernels."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Create and return the cache directory.

    Lark and Numba unpickle their caches, so it is per user and never the shared temporary
    directory.
    """
    directory = Path(os.environ.get("CHOICEC_CACHE") or user_cache_path("choicec"))
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
