"""What the harnesses share."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import atheris


def run(
    check: Callable[[bytes], None],
    examples: Sequence[bytes],
    mutate: Callable[[bytes, int, int], bytes] | None = None,
) -> None:
    """Fuzz `check`, starting from `examples` if the corpus named on the command line is empty."""
    corpus = next((Path(arg) for arg in sys.argv[1:] if Path(arg).is_dir()), None)
    if corpus and not any(corpus.iterdir()):
        for number, example in enumerate(examples):
            (corpus / f"example-{number}").write_bytes(example)
    atheris.Setup(sys.argv, atheris.instrument_func(check), **({"custom_mutator": mutate} if mutate else {}))
    atheris.Fuzz()
