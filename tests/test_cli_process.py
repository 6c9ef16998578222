"""What every subcommand shares: flag files, extras, plot files, signals, progress and memory."""

import contextlib
import io
import os
import signal
import sys
import time
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import parameterized

from jax_ascend_ops import _cli, tiling
from jax_ascend_ops._cli import accuracy, array_files, check
from jax_ascend_ops._testing.ascend_checker import recipe
from tests.command_line import CommandTest, run

FLAGS = "--dtype=half\n--soc=Ascend950\n"


class FlagFileTest(CommandTest):
    @parameterized.parameters(
        ("utf-8-sig", FLAGS),
        ("utf-8-sig", f"# A comment\n{FLAGS}".replace("\n", "\r\n")),
        ("utf-8-sig", f"\n{FLAGS}"),
        ("utf-8-sig", "--flagfile=inner"),
        ("utf-8", FLAGS.replace("\n", " \n")),
    )
    def test_as_editors_save_it(self, encoding, text):
        Path("inner").write_text(FLAGS, "utf-8-sig")
        Path("flags").write_bytes(text.encode(encoding))
        self.assertIn("9 float16 on Ascend950", self.output("plan cos 9 --flagfile=flags"))

    @parameterized.parameters(
        ("utf-16", FLAGS, "save it as UTF-8"),
        ("utf-16-le", FLAGS, "save it as UTF-8"),
        ("gbk", f"# 昇腾\n{FLAGS}", "save it as UTF-8"),
        ("utf-8", "--dtype half", "one --flag=value on each line"),
        ("utf-8", FLAGS.replace("\n", " "), "one --flag=value on each line"),
        ("utf-8-sig", "--flagfile=flags\n--json", "circle"),
    )
    def test_otherwise_the_cause_is_named(self, encoding, text, cause):
        Path("flags").write_bytes(text.encode(encoding))
        self.assert_refused("plan cos 9 --flagfile=flags", cause)


class BeforeTheWorkTest(CommandTest):
    def setUp(self):
        super().setUp()
        for module, work in ((array_files, "open_array"), (accuracy, "_measure")):
            self.enter_context(mock.patch.object(module, work, side_effect=AssertionError))

    @parameterized.product(
        command=["check trunc x.npy y.npy", "generate trunc 8 --out=new"], module=["gmpy2", "tqdm"]
    )
    def test_a_missing_extra_is_named(self, command, module):
        with mock.patch.dict(sys.modules, {module: None}):
            self.assert_refused(command, rf"{module} is not installed.*\[tools\]")
        self.assertEmpty(os.listdir())

    @parameterized.product(
        command=["check trunc x.npy y.npy", "accuracy cos"],
        case=[("a.pgf", "must end in"), ("no/a.svg", "No such file"), ("folder.svg", "directory")],
    )
    def test_a_plot_that_cannot_be_written_is_refused(self, command, case):
        Path("folder.svg").mkdir()
        self.assert_refused(f"{command} --plot={case[0]}", case[1])

    def test_trying_a_plots_path_leaves_it_as_it_was(self):
        Path("old.svg").write_text("mine")
        for name in ("old.svg", "new.svg"):
            self.assert_refused(f"check trunc x.npy y.npy --dtype=real --plot={name}", "dtype")
        self.assertEqual((os.listdir(), Path("old.svg").read_text()), (["old.svg"], "mine"))


class EndingTest(CommandTest):
    def test_ctrl_c_is_one_line(self):
        with mock.patch.object(tiling, "plan", lambda *_, **__: signal.raise_signal(signal.SIGINT)):
            self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
            signal.signal(signal.SIGINT, signal.default_int_handler)
            outcome = run("plan", "cos", "9")
        self.assertEqual(outcome, (130, "", "jax-ascend-ops: error: interrupted\n"))

    def test_a_crash_is_not_a_failed_check(self):
        with mock.patch.object(tiling, "plan", side_effect=RuntimeError("a bug")):
            status, _, err = run("plan", "cos", "9")
        self.assertEqual(status, 3)
        self.assertIn("RuntimeError: a bug", err)

    def test_a_closed_pipe_is_silent(self):
        process = self.start("plan cos 9")
        process.stdout.close()
        self.assertEqual((process.stderr.read(), process.wait()), (b"", 141))

    def test_a_terminated_run_leaves_no_file(self):
        process = self.start("generate cos 20000000 --dtype=float64 --recipe-only --out=.")
        while process.poll() is None and not list(Path().glob("*/golden.bin")):
            time.sleep(0.02)
        process.terminate()
        self.assertEqual((process.stderr.read(), process.wait()), (b"", 143))
        self.assertEmpty(os.listdir())


class LargeFileTest(CommandTest):
    def commands(self, size):
        yield f"generate square {size} --recipe-only --force --out=."
        yield "check square input.bin input.bin --dtype=float --soc=Ascend950"

    def peaks(self, size):
        self.addCleanup(tracemalloc.stop)
        for status, command in enumerate(self.commands(size)):
            tracemalloc.start()
            self.output(command, status)
            yield tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()

    def test_memory_does_not_grow_with_the_size(self):
        self.enter_context(mock.patch.object(recipe, "_PIECE", 4096))
        self.enter_context(mock.patch.object(check, "_PIECE", 4096))
        small, large = list(self.peaks(2**14)), list(self.peaks(2**18))
        np.testing.assert_array_less(np.subtract(large, small), 2**17)

    def test_a_terminal_gets_a_progress_bar(self):
        for command in self.commands(5000):
            terminal = io.StringIO()
            terminal.isatty = lambda: True
            with contextlib.redirect_stderr(terminal), contextlib.redirect_stdout(io.StringIO()):
                _cli.run(command.split())
            self.assertRegex(terminal.getvalue(), r"square: +0%.*/5.00k")
