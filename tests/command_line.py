"""Runs the command in an empty folder, in this process or in one of its own."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from absl.testing import parameterized

from jax_ascend_ops import _cli

ROOT = Path(__file__).parents[1]
MODULE = (
    "import runpy, sys; from absl import flags; import jax_ascend_ops._cli;"
    "assert not list(flags.FLAGS) and 'matplotlib' not in sys.modules;"
    "runpy.run_module('jax_ascend_ops', run_name='__main__')"
)


def run(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = _cli.run(argv)
    return status, out.getvalue(), err.getvalue()


class CommandTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.enter_context(tempfile.TemporaryDirectory())))

    def output(self, command, status=0):
        """What a command prints. It must end with `status`, and write nothing to stderr."""
        actual, out, err = run(*command.split())
        self.assertEqual((actual, err), (status, ""), out)
        return out

    def start(self, command, prelude=""):
        """As a module, with buffered output; it must load no global flags and no extras."""
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
        process = subprocess.Popen(
            [sys.executable, "-c", f"{prelude}\n{MODULE}", *command.split()],
            env=environment | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.enter_context(process)
        self.addCleanup(process.kill)
        return process

    def verdict(self, command, status=0):
        """`check`'s JSON for its first output."""
        out = self.output(f"{command} --json", status)
        return json.loads(out, parse_constant=self.fail)["outputs"][0]

    def assert_refused(self, command, cause):
        status, out, err = run(*command.split())
        self.assertEqual((status, out), (2, ""), err)
        self.assertRegex(err, rf"\Ajax-ascend-ops: error: .*({cause}).*\n\Z")
