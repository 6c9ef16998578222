"""A signal ends the command wherever it finds it, and leaves no unfinished file."""

import os
import signal
from pathlib import Path

from absl.testing import parameterized

from tests.command_line import CommandTest

GENERATE = "generate trunc 8 --recipe-only --force --out=."
INTERRUPTED = b"jax-ascend-ops: error: interrupted\n"

# Runs before the command. The first lines undo what the test runner's parent may have ignored.
TRAPS = """
import gc, os, pathlib, signal, sys, tempfile
from jax_ascend_ops._cli import array_files

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGTERM, signal.SIG_DFL)

def after(owner, name, trap):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **options: (original(*args, **options), trap())[0])

def send(number=signal.SIGTERM):
    signal.raise_signal(number)

def send_in_the_collector(number):
    gc.callbacks.append(lambda *_: send(number))
    gc.collect()
    gc.callbacks.pop()
"""


class SignalTest(CommandTest):
    def ending(self, command, trap):
        process = self.start(command, TRAPS + trap)
        self.out, err = process.communicate()
        return process.returncode, err

    def sizes(self):
        return {name: Path(name).stat().st_size for name in os.listdir()}

    @parameterized.parameters(
        (signal.SIGHUP, 129, b""), (signal.SIGINT, 130, INTERRUPTED), (signal.SIGTERM, 143, b"")
    )
    def test_where_python_discards_exceptions(self, number, status, message):
        Path("input.bin").write_bytes(b"old")
        trap = f"after(array_files, 'write_piece', lambda: send_in_the_collector({number}))"
        self.assertEqual(self.ending(GENERATE, trap), (status, message))
        self.assertEqual(self.sizes(), {"input.bin": 3})

    @parameterized.named_parameters(
        ("as_the_folder_is_made", "after(tempfile, 'mkdtemp', send)", {}),
        (
            "twice",
            "after(array_files, 'write_piece', send); after(os, 'unlink', send)",
            {},
        ),
        ("between_two_renames", "after(os, 'replace', send)", {"input.bin": 32, "golden.bin": 32}),
    )
    def test_all_files_or_none(self, trap, sizes):
        self.assertEqual(self.ending(GENERATE, trap), (143, b""))
        self.assertEqual(self.sizes(), sizes)

    @parameterized.parameters(("ab", False), ("wb", True))
    def test_a_plot_is_whole_or_absent(self, access, drawn):
        trap = f"""
def opened(path, mode="r", *args, original=pathlib.Path.open, **options):
    file = original(path, mode, *args, **options)
    if (path.name, mode) == ("a.svg", "{access}"):
        send()
    return file
pathlib.Path.open = opened
"""
        self.assertEqual(self.ending("accuracy trunc --dtype=half --plot=a.svg", trap)[0], 143)
        plots = [path.read_text().endswith("</svg>\n") for path in Path().iterdir()]
        self.assertEqual((plots, b"passed" in self.out), ([True] * drawn, drawn))

    def test_the_progress_bar_is_wiped(self):
        trap = "sys.stderr.isatty = lambda: True; after(array_files, 'write_piece', send)"
        status, err = self.ending(GENERATE, trap)
        self.assertEqual(status, 143)
        self.assertRegex(err, rb"trunc: +0%.*\r +\r\Z")

    def test_an_ignored_signal_stays_ignored(self):
        trap = "signal.signal(signal.SIGTERM, signal.SIG_IGN); after(tempfile, 'mkdtemp', send)"
        self.assertEqual(self.ending(GENERATE, trap), (0, b""))
        self.assertEqual(self.sizes(), {"input.bin": 32, "golden.bin": 32})
