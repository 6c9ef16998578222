"""The manual's terminal sessions give the output that it shows."""

import doctest
import re
import runpy
import shlex
from pathlib import Path

from absl.testing import parameterized

from tests.command_line import CommandTest, run

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def steps(page):
    """Each command, and what it should print."""
    transcript = "".join(blocks(page, "console")).replace("\\\n", "")
    return [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", transcript)[1:]]


class TranscriptTest(CommandTest):
    @parameterized.parameters(
        ("walkthrough.md", 9, ["data", "errors.png", "kernel.py"]), ("tiling.md", 1, [])
    )
    def test_page(self, page, count, files):
        self.assertLen(steps(page), count)
        status = 0
        for command, shown in steps(page):
            match shlex.split(command):
                case ["jax-ascend-ops", *arguments]:
                    status, out, err = run(*arguments)
                    printed = out + err
                case ["python", script]:
                    (source,) = blocks(page, "python")
                    Path(script).write_text(source, encoding="utf-8")
                    runpy.run_path(script, run_name="__main__")
                    printed = ""
                case words:
                    self.assertEqual(words, ["echo", "$?"])
                    printed = f"{status}\n"
            alike = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
            self.assertTrue(alike, f"$ {command}\n{printed}")
        self.assertCountEqual([path.name for path in Path().iterdir()], files)
