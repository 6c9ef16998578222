"""The `jax-ascend-ops` command: a dispatcher over one module per subcommand.

A subcommand's module has a docstring, whose first line is its summary,
`add_arguments(parser)`, and `main(args)`, which returns the exit status: 0, or 1 for a
failed check. It refuses bad input by raising ValueError, which becomes one line on stderr
and status 2. It asks for the packages of the extra `tools` before it starts work, and the
dispatcher says how to install one that is missing.
"""

import itertools
import os
import sys
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags
from absl.flags import argparse_flags

from jax_ascend_ops._cli import accuracy, check, flag_files, generate, plan, signals, terminal

_SUBCOMMANDS = {
    "plan": plan,
    "generate": generate,
    "check": check,
    "accuracy": accuracy,
}
_TOOLS = ("gmpy2", "matplotlib", "tqdm")

_BAD_INPUT = 2
_OUR_FAULT = 3  # Python's own status for a crash is 1, which here means a failed check.
_PIPE_CLOSED = 141  # What a shell reports for SIGPIPE.


class _Parser(argparse_flags.ArgumentParser):
    """Leaves a parsing error to `run`, which reports it without the usage text."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _summary(module: ModuleType) -> str:
    return (module.__doc__ or "").partition("\n")[0]


def _without_undefok(arguments: list[str]) -> list[str]:
    """Refuses absl's --undefok, which would drop even the flags that a subcommand defines."""
    for argument in itertools.takewhile(lambda each: each not in _SUBCOMMANDS, arguments):
        name = argument.partition("=")[0]
        if len(name) > 2 and "--undefok".startswith(name):
            raise ValueError("--undefok is not supported; leave out the flags that do not apply")
    return arguments


def _dispatch(argv: Sequence[str]) -> int:
    """Parses in two steps, since a subparser cannot take flags between a list's items."""
    chooser = _Parser(
        prog=terminal.PROGRAM,
        description="Fast elementwise operators for JAX.",
        inherited_absl_flags=flags.FlagValues(),
    )
    choices = chooser.add_subparsers(dest="subcommand", required=True)
    for name, module in _SUBCOMMANDS.items():
        choices.add_parser(name, help=_summary(module), add_help=False, inherited_absl_flags=None)
    chosen, rest = chooser.parse_known_args(_without_undefok(flag_files.expanded(argv)))

    module = _SUBCOMMANDS[chosen.subcommand]
    parser = _Parser(
        prog=f"{terminal.PROGRAM} {chosen.subcommand}",
        description=_summary(module),
        allow_abbrev=False,
        inherited_absl_flags=None,
    )
    module.add_arguments(parser)
    return module.main(
        parser.parse_args(rest) if "--" in rest else parser.parse_intermixed_args(rest)
    )


def _complain(message: str, status: int) -> int:
    line = terminal.printable(" ".join(message.splitlines()))
    print(f"{terminal.PROGRAM}: error: {line}", file=sys.stderr)
    return status


def _interrupted() -> int:
    return _complain("interrupted", signals.INTERRUPTED)


def run(argv: Sequence[str] | None = None) -> int:
    """Runs the command on `argv` (by default, the process's) and returns its exit status."""
    if argv is None:  # This is the command itself, not a caller whose signals we would take.
        signals.take_over(_interrupted)
    try:
        try:
            return _dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            print(end="", flush=True)  # So that a closed pipe shows here, and not at exit.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _interrupted()
    except (ValueError, OSError, flags.Error) as error:
        return _complain(str(error), _BAD_INPUT)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if (package := (missing or "").partition(".")[0]) in _TOOLS:
            advice = "run: pip install 'jax-ascend-ops[tools]'"
            return _complain(f"{package} is not installed; {advice}", _BAD_INPUT)
        traceback.print_exc()
        return _complain("this is a fault in the program, not a verdict", _OUR_FAULT)
