"""The `jax-ascend-ops` command: a dispatcher over one module per subcommand.

A subcommand's module has a docstring, whose first line is its summary,
`add_arguments(parser)`, and `main(args)`, which returns the exit status: 0, or 1 for a
failed check. It refuses bad input by raising ValueError, which becomes one line on stderr
and status 2. It imports the packages of the extra `tools` only where it needs them, and the
dispatcher says how to install one that is missing.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from absl import flags
from absl.flags import argparse_flags

from jax_ascend_ops._cli import accuracy, check, plan

_PROGRAM = "jax-ascend-ops"
_SUBCOMMANDS = {
    "plan": plan,
    "accuracy": accuracy,
    "check": check,
}
_TOOLS = ("gmpy2", "matplotlib", "tqdm")
_BAD_INPUT = 2


class _Parser(argparse_flags.ArgumentParser):
    """Leaves a parsing error to `run`, which reports it without the usage text."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=_PROGRAM,
        description="Fast elementwise operators for JAX.",
        inherited_absl_flags=flags.FlagValues(),
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in _SUBCOMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(
            subparsers.add_parser(
                name,
                help=summary,
                description=summary,
                allow_abbrev=False,
                inherited_absl_flags=None,
            )
        )
    return parser


def run(argv: Sequence[str] | None = None) -> int:
    """Runs the command on `argv` (by default, the process's) and returns its exit status."""
    try:
        args = _parser().parse_args(argv)
        return _SUBCOMMANDS[args.subcommand].main(args)
    except (ValueError, OSError, flags.Error) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _TOOLS:
            raise
        message = f"{package} is not installed; run: pip install 'jax-ascend-ops[tools]'"
    print(f"{_PROGRAM}: error: {' '.join(message.splitlines())}", file=sys.stderr)
    return _BAD_INPUT
