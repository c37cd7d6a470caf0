"""Settings for Python's garbage collector. They are only for processes that run nothing but mirror-spider."""

import atexit
import gc


def collect_garbage_less_often() -> None:
    """Parsed documents have no cycles, but at Python's default the collector walks them again and again."""
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)  # This skips the last collection, at exit.
