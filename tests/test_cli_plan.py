"""The dispatcher and `jax-ascend-ops plan`."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import matplotlib
from absl.testing import parameterized

from jax_ascend_ops import _cli


def run(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = _cli.run(argv)
    return status, out.getvalue(), err.getvalue()


class PlanTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.enter_context(contextlib.chdir(self.folder))

    def test_text(self):
        status, out, err = run("plan", "cos", "1000000", "--dtype=float32", "--soc=Ascend910B1")
        self.assertEqual((status, err), (0, ""))
        self.assertRegex(out, r"ubPartDataNum +6136\n")
        self.assertRegex(out, r"\n +8 +166720 +20832 +4 +2424\n")
        self.assertIn("load balance: 99.97%, on 48 of 48 cores", out)

    def test_json(self):
        _, out, _ = run("plan", "trunc", "4", "--dtype=int32", "--soc=ascend310p1", "--json")
        report = json.loads(out)
        self.assertEqual(
            report["soc"], {"name": "Ascend310P1", "cores": 10, "buffer_bytes": 262144}
        )
        self.assertEqual(report["tiling_data"]["ubFormer"], 32768)
        self.assertEqual(
            report["blocks"], [{"offset": 0, "size": 4, "num_tiles": 1, "last_tile_size": 4}]
        )
        self.assertEqual(report["load_balance"], 1 / 10)

    def test_changed_chip_and_scratch_from_a_flagfile(self):
        Path("flags").write_text("--soc=Ascend950\n--cores=56\n--scratch-bytes=1000\n")
        report = json.loads(run("plan", "cosh", "1000000", "--flagfile=flags", "--json")[1])
        self.assertEqual(report["soc"], {"name": "Ascend950", "cores": 56, "buffer_bytes": 253952})
        self.assertEqual(report["tile_size"], 96)

    @parameterized.parameters(
        ("0", "a.png", b"\x89PNG"), ("1000000", "a.PDF", b"%PDF"), (str(10**11), "a.svg", b"<?xml")
    )
    def test_plot(self, size, name, magic):
        status, out, _ = run("plan", "cos", size, f"--plot={name}", "--json")
        self.assertEqual((status, json.loads(out)["size"]), (0, int(size)))
        self.assertEqual(Path(name).read_bytes()[: len(magic)], magic)

    def test_a_chips_name_is_plotted_as_text(self):
        chip = (r"--soc=$\nope$ <b>", "--cores=2", "--buffer-bytes=4096")
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            self.assertEqual(run("plan", "cos", "999", *chip, "--plot=a.svg")[0], 0)
        self.assertIn(r"on $\nope$ &lt;b&gt;</text>", Path("a.svg").read_text())

    @parameterized.parameters(
        ("", "required"),
        ("plot", "invalid choice"),
        ("plan cos", "size"),
        ("plan cos 1.5", "invalid int"),
        ("plan cos -1", "negative"),
        ("plan cosine 9", "unknown operator"),
        ("plan cos 9 --soc=x", "Ascend910B1"),
        ("plan cos 9 --dtype=real", "unknown dtype"),
        ("plan cos 9 --dtype=f4,(", "dtype|format"),
        ("plan tan 9 --dtype=complex64", "does not take"),
        ("plan cos 9 --colour", "unrecognized"),
        ("plan cos 9 --flagfile=missing", "flagfile"),
        ("plan cos 9 --cores=1000000000000", "at most 65536"),
        ("plan cos 1000000000000000", "32-bit"),
        ("plan cos 9 --plot=a.txt", "png"),
        ("plan cos 9 --plot=missing/a.png", "No such file"),
        ("plan cos 9 --cores=1025 --plot=a.png", "at most 1024"),
    )
    def test_bad_input_is_one_line_and_status_2(self, command, cause):
        status, out, err = run(*command.split())
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, rf"\Ajax-ascend-ops: error: .*({cause}).*\n\Z")
        self.assertEmpty(list(self.folder.iterdir()))

    def test_missing_matplotlib_says_what_to_install(self):
        with mock.patch.dict(sys.modules, {"matplotlib.figure": None}):
            status, _, err = run("plan", "cos", "9", "--plot=a.png")
        self.assertEqual(status, 2)
        self.assertIn("pip install 'jax-ascend-ops[tools]'", err)

    def test_help(self):
        with (
            self.assertRaises(SystemExit) as exit,
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            _cli.run(["plan", "--help"])
        self.assertEqual(exit.exception.code, 0)
        self.assertIn("--scratch-bytes", out.getvalue())

    def test_as_a_module_with_no_global_flags_and_no_extras(self):
        script = (
            "import runpy, sys; from absl import flags; import jax_ascend_ops._cli;"
            "assert not list(flags.FLAGS) and 'matplotlib' not in sys.modules;"
            "runpy.run_module('jax_ascend_ops', run_name='__main__')"
        )
        result = subprocess.run(
            [sys.executable, "-c", script, "plan", "cos", "-1"],
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, 2, result.stderr)
