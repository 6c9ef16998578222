"""Runs the command in this process, in an empty folder."""

import contextlib
import io
import json
import tempfile

from absl.testing import parameterized

from jax_ascend_ops import _cli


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

    def verdict(self, command, status=0):
        """`check`'s JSON for its first output."""
        out = self.output(f"{command} --json", status)
        return json.loads(out, parse_constant=self.fail)["outputs"][0]

    def assert_refused(self, command, cause):
        status, out, err = run(*command.split())
        self.assertEqual((status, out), (2, ""), err)
        self.assertRegex(err, rf"\Ajax-ascend-ops: error: .*({cause}).*\n\Z")
