"""`--flagfile`, which absl reads, for files as editors really save them."""

import re
from collections.abc import Sequence

from absl import flags

_MARK = "\N{BYTE ORDER MARK}"
_MOST_NESTED = 16


def expanded(argv: Sequence[str]) -> list[str]:
    """The arguments, with each `--flagfile` replaced by that file's lines."""
    arguments = list(argv)
    for _ in range(_MOST_NESTED):
        try:
            lines = flags.FlagValues().read_flags_from_files(arguments)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"a flag file is in another encoding; save it as UTF-8: {error}"
            ) from None
        # A byte-order mark hides the first line from absl, be it a comment or another --flagfile.
        lines = [
            line.removeprefix(_MARK).lstrip() if line.startswith(_MARK) else line
            for line in lines
            if not re.match(f"{_MARK}(#|//|$)", line)
        ]
        if lines == arguments:
            break
        arguments = lines
    else:
        raise ValueError("the flag files include each other in a circle")
    for line in arguments:
        if line not in argv:
            _check(line)
    return arguments


def _check(line: str) -> None:
    if "\0" in line:
        raise ValueError("a flag file is in UTF-16, or is not text; save it as UTF-8")
    if re.match(r"--[\w-]+\s|--[\w-]+=\S*\s+(--|#)", line):
        raise ValueError(f"a flag file takes one --flag=value on each line, unlike {line!r}")
