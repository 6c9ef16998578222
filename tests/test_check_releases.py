"""The tool behind `make releases`, with pip and the checks replaced."""

import contextlib
import io
import pathlib
import subprocess
import tempfile
from unittest import mock

from absl.testing import absltest

from tools import check_releases

LISTING = "jax (0.12.1)\nAvailable versions: {}\n  LATEST:    0.12.1\n"
OFFERED = {
    "--ignore-requires-python": "0.12.1, 0.12.0.1, 0.10.2, 0.10.1, 0.9.2",
    "--python-version=3.11": "0.10.2, 0.10.1, 0.9.2",
    "--python-version=3.12": "0.12.1, 0.12.0.1, 0.10.2, 0.10.1, 0.9.2",
}


def run(*argv, pythons=("3.11", "3.12"), offered=OFFERED, result="passed"):
    def ask(option):
        return subprocess.CompletedProcess([], 0, LISTING.format(offered[option]), "")

    out = io.StringIO()
    with (
        mock.patch.multiple(
            check_releases,
            _ask_index=ask,
            _check=lambda release, python: result,
            interpreters=lambda named: [check_releases.Python("python", v) for v in pythons],
        ),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(out),
    ):
        try:
            return check_releases.main(argv), out.getvalue()
        except SystemExit as stop:
            return stop.code, out.getvalue()


class ToolTest(absltest.TestCase):
    def test_each_admitted_release_gets_a_python_that_suits_it(self):
        status, out = run()
        rows = [line.split(" | ")[:2] for line in out.splitlines() if line.startswith("| 0")]
        wanted = [["| 0.10.2", "3.11"], ["| 0.12.0.1", "3.12"], ["| 0.12.1", "3.12"]]
        self.assertEqual((status, rows), (0, wanted))

    def test_releases_can_be_named(self):
        self.assertNotIn("0.10.2", run("0.12.1")[1])
        status, out = run("0.10.1")
        self.assertEqual(status, 2)
        self.assertIn("choose from 0.10.2, 0.12.0.1, 0.12.1", out)

    def test_nothing_passes_unchecked(self):
        status, out = run(pythons=["3.11"])
        self.assertEqual((status, out.count("FAILED: name a Python")), (1, 2))
        self.assertEqual(run(result="FAILED: test_export")[0], 1)
        self.assertEqual(run(offered={"--ignore-requires-python": "0.9.2"})[0], 2)

    def test_a_python_that_does_not_run_is_refused(self):
        with self.assertRaisesRegex(ValueError, "--python=./absent is not a Python"):
            check_releases.interpreters(["./absent"])

    def test_failed_tests_are_named(self):
        report = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), "report.xml")
        self.assertEqual(
            check_releases.outcome(-11, report), "FAILED: pytest ended with status -11"
        )
        report.write_text('<s><testcase name="a"/><testcase name="b"><failure/></testcase></s>')
        self.assertEqual(check_releases.outcome(1, report), "FAILED: b")


class FeatureTest(absltest.TestCase):
    def test_one_module_asks_for_the_version(self):
        modules = (check_releases.ROOT / "jax_ascend_ops").rglob("*.py")
        asking = [m.name for m in modules if "__version_info__" in m.read_text(encoding="utf-8")]
        self.assertEqual(asking, ["features.py"])
