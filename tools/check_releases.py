"""Runs tests/test_release.py on each jax release that pyproject.toml admits, and prints a table.

Each release gets an environment of its own in build/releases/, which later runs reuse.
"""

import argparse
import os
import pathlib
import re
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from packaging.requirements import Requirement
from packaging.version import Version

from tools import markdown

ROOT = pathlib.Path(__file__).parents[1]
FOLDER = ROOT / "build" / "releases"
CHECK = "tests/test_release.py"
PASSED = "passed"
_FOR_THE_CHECK = ("flatbuffers", "gmpy2", "pytest")


class Python(NamedTuple):
    """An interpreter's command, and its version, such as "3.12"."""

    command: str
    version: str


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    words = list(map(str, command))
    return subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)


def _dependencies() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return project["dependencies"]


def admitted(listing: str) -> list[Version]:
    """The releases in the output of `pip index versions jax` that we admit, oldest first."""
    wanted = next(each for each in map(Requirement, _dependencies()) if each.name == "jax")
    found = re.search(r"^Available versions: (.*)$", listing, re.MULTILINE)
    return sorted(wanted.specifier.filter(map(Version, found[1].split(", ")))) if found else []


def _ask_index(option: str) -> subprocess.CompletedProcess[str]:
    return _run(sys.executable, "-m", "pip", "index", "versions", "jax", option)


def chosen(names: Sequence[str], releases: Sequence[Version]) -> list[Version]:
    """The named releases, or all of them if none is named."""
    known = {str(release): release for release in releases}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{unknown[0]!r} is no admitted release; choose from {', '.join(known)}")
    return [known[name] for name in names or known]


def _probe(command: str) -> Python | None:
    if not (path := shutil.which(command)):
        return None
    answer = _run(os.path.abspath(path), "-c", "import sys; print(*sys.version_info[:2], sep='.')")
    return None if answer.returncode else Python(os.path.abspath(path), answer.stdout.strip())


def interpreters(named: Sequence[str]) -> list[Python]:
    """One interpreter of each version: those named, then this one, then those on the PATH."""
    on_path = {path.name for each in os.get_exec_path() for path in pathlib.Path(each).glob("py*")}
    others = sorted(name for name in on_path if re.fullmatch(r"python3\.\d\d", name))
    found: dict[str, Python] = {}
    for command in [*named, sys.executable, *others]:
        if python := _probe(command):
            found.setdefault(python.version, python)
        elif command in named:
            raise ValueError(f"--python={command} is not a Python that runs")
    return list(found.values())


def _suited(pythons: Iterable[Python], releases: Sequence[Version]) -> dict[Version, Python]:
    """For each release, the first interpreter for which the index offers it."""
    suited: dict[Version, Python] = {}
    for python in pythons:
        if set(releases) <= set(suited):
            break
        for release in admitted(_ask_index(f"--python-version={python.version}").stdout):
            suited.setdefault(release, python)
    return suited


def outcome(status: int, report: pathlib.Path) -> str:
    """What pytest's exit status and its JUnit report come to."""
    if status == 0:
        return PASSED
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    failed = [case.attrib["name"] for case in cases if {"failure", "error"} & {c.tag for c in case}]
    return f"FAILED: {', '.join(failed) or f'pytest ended with status {status}'}"


def _check(release: Version, python: Python) -> str:
    """Installs a release if need be, and checks it. What the last step printed is kept in a log."""
    home = FOLDER / f"jax-{release}-python-{python.version}"
    log, ready, report = FOLDER / f"jax-{release}.log", home / "ready", home / "report.xml"
    inside = home / "bin" / "python"
    # jax's own requirements choose the jaxlib that goes with it.
    wanted = [f"jax=={release}", *_dependencies(), *_FOR_THE_CHECK]

    def step(*command: object) -> int:
        done = _run(*command)
        log.write_text(done.stdout + done.stderr, encoding="utf-8")
        return done.returncode

    FOLDER.mkdir(parents=True, exist_ok=True)
    if not ready.exists() or ready.read_text(encoding="utf-8") != str(wanted):
        if step(python.command, "-m", "venv", "--clear", "--without-pip", home) or step(
            sys.executable, "-m", "pip", "--python", inside, "install", "--no-compile", *wanted
        ):
            return "FAILED: could not be installed"
        ready.write_text(str(wanted), encoding="utf-8")
    report.unlink(missing_ok=True)
    return outcome(
        step(inside, "-m", "pytest", "-q", "--tb=short", CHECK, f"--junitxml={report}"), report
    )


def _row(release: Version, suited: Mapping[Version, Python]) -> list[str]:
    if not (python := suited.get(release)):
        return [str(release), "none", "0", "FAILED: name a Python that it supports with --python"]
    start = time.monotonic()
    result = _check(release, python)
    print(f"jax {release}: {result}", file=sys.stderr)
    return [str(release), python.version, f"{time.monotonic() - start:.0f}", result]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("releases", nargs="*", help="such as 0.12.1 (default: all that are admitted)")
    add("--python", action="append", default=[], help="an interpreter to try first; may repeat")
    args = parser.parse_args(argv)
    try:
        pythons = interpreters(args.python)
        listing = _ask_index("--ignore-requires-python")
        if not (releases := admitted(listing.stdout)):
            raise ValueError(f"pip's index offers no admitted release of jax:\n{listing.stderr}")
        releases = chosen(args.releases, releases)
    except ValueError as error:
        parser.error(str(error))
    suited = _suited(pythons, releases)
    rows = [_row(release, suited) for release in releases]
    print(markdown.table(["jax", "Python", "seconds", "result"], rows))
    if all(row[-1] == PASSED for row in rows):
        return 0
    print(f"\nThe logs are in {FOLDER.relative_to(ROOT)}.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
