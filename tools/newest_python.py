"""Prints the path of this machine's newest Python, since each allows a newer jax than the last.

The Makefile runs it before there is an environment, so it imports only the standard library.
"""

import os
import pathlib
import re
import subprocess
import sys

_QUESTION = "import ensurepip, sys; assert sys.version_info[3] == 'final'; print(sys.executable)"


def main():
    folders = map(pathlib.Path, os.get_exec_path())
    found = (path for folder in folders for path in folder.glob("python3.*"))
    minors = {p: int(m[1]) for p in found if (m := re.fullmatch(r"python3\.(\d+)", p.name))}
    for path in sorted(minors, key=minors.get, reverse=True):
        # With pyenv, a version runs only if it is the selected one.
        environment = os.environ | {"PYENV_VERSION": f"3.{minors[path]}"}
        done = subprocess.run(
            [path, "-c", _QUESTION], env=environment, capture_output=True, text=True
        )
        if minors[path] > sys.version_info.minor and not done.returncode:
            return done.stdout.strip()
    return sys.executable


if __name__ == "__main__":
    print(main())
