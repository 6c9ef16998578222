"""Every code sample in the docs runs, and so do the examples and benchmarks."""

import io
import json
import os
import pathlib
import pickle
import re
import subprocess
import sys
import tempfile

import jax
from absl.testing import absltest, parameterized

from benchmarks import passes, report
from examples import demo
from jax_ascend_ops import _table, testing
from jax_ascend_ops._programs.stabilize import catalog
from jax_ascend_ops._programs.substitute import pipeline
from tests import libraries, support
from tools import api_reference

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [str(p.relative_to(ROOT)) for p in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]

RECIPES = "docs/libraries.md"


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


def execute(page, blocks):
    names = {}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for block in blocks:
            exec(compile(block, page, "exec"), names)
    return names


def run(module, *flags, **variables):
    command = [sys.executable, "-m", module, *flags]
    environment = os.environ | {"PYTHONUTF8": "1"} | variables
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


class PageTest(parameterized.TestCase):
    @parameterized.parameters(*(page for page in PAGES if samples(page) and page != RECIPES))
    def test_samples_run_in_order(self, page):
        execute(page, samples(page))

    @parameterized.parameters(*enumerate(["flax.nnx", "equinox", "keras", "numpyro"]))
    def test_a_recipe_runs_by_itself(self, index, library):
        shared, *recipes = samples(RECIPES)
        self.assertLen(recipes, 4)
        self.assertIn(library.partition(".")[0], recipes[index])
        libraries.imported(library)
        execute(RECIPES, [shared, recipes[index]])

    @parameterized.parameters(*PAGES)
    def test_links_lead_somewhere(self, page):
        targets = re.findall(r"\]\((?!http)([^)#]+)", read(page))
        self.assertEmpty([t for t in targets if not ((ROOT / page).parent / t).exists()])

    @parameterized.parameters("README.md", "docs/benchmarks.md")
    def test_every_operator_is_named(self, page):
        self.assertEmpty([name for name in _table.OPERATORS if f"`{name}`" not in read(page)])

    @parameterized.parameters(*PAGES)
    def test_links_lead_to_headings_that_exist(self, page):
        def anchors(target):
            text = (
                ((ROOT / page).parent / target).read_text(encoding="utf-8")
                if target
                else read(page)
            )
            titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

        links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", read(page))
        self.assertEmpty([link for link in links if link[1] not in anchors(link[0])])

    def test_the_api_reference_is_what_the_docstrings_give(self):
        self.assertEqual(
            read("docs/api.md"), api_reference.page(), "run python -m tools.api_reference"
        )

    def test_the_front_pages_answers_are_true(self):
        pattern = r"^\| `(.*?)` \| `(.*?)` \| (\S+) \| `(.*?)` \| (\S+) \|$"
        rows = re.findall(pattern, read("README.md"), re.MULTILINE)
        for (f, plain, theirs, cure, ours), case in zip(rows, demo.WRONG_ANSWERS, strict=True):
            self.assertEqual((f, plain, cure), case[:3])
            self.assertEqual((demo.answer(f, plain), demo.answer(f, cure)), (theirs, ours))
            self.assertAlmostEqual(float(ours), case[3], delta=5e-3 * case[3])

    def test_the_changelogs_recipe_opens_old_pickles(self):
        upgrading = execute("CHANGELOG.md", samples("CHANGELOG.md"))["Upgrading"]
        with open(ROOT / "tests" / "released_reports.pickle", "rb") as file:
            audit, tuning = reports = upgrading(file).load()
        self.assertEqual([audit.findings[0].kind, audit.results[0].before], ["NaN", 1])
        self.assertIn("NaN", str(audit))
        self.assertEqual([tuning.gain, tuning.calls.sites[0].line], [2, 3])
        self.assertEqual(pickle.loads(pickle.dumps(reports)), reports)
        for module, name in ("cann", "CannResult"), ("tally", "SweepResult"):
            old = io.BytesIO(f"cjax_ascend_ops._testing.{module}\n{name}\n.".encode())
            self.assertIs(upgrading(old).load(), getattr(testing, name))

    def test_every_rule_is_in_the_table_of_formulas(self):
        page = read("docs/stability.md")
        self.assertEmpty([f.name for f in catalog.FORMULAS if f"`{f.name}`" not in page])

    def test_modes_that_are_said_to_share_a_kernel_are_the_same_program(self):
        said = re.findall(r"^\| `(\w+)` \| same kernel", read("docs/benchmarks.md"), re.MULTILINE)
        self.assertNotEmpty(said)
        for name in said:
            default, rounded = (
                re.findall(r"stablehlo\.\w+|dense<.*?>", jax.jit(fn).lower(1.0).as_text())
                for fn in (support.operator(name), support.operator(name, "correctly_rounded"))
            )
            self.assertEqual(default, rounded, name)

    def test_the_performance_page_is_what_its_data_give(self):
        hint = "run python -m benchmarks.publish --render_only"
        self.assertEqual(read("docs/benchmarks.md"), report.page(), hint)
        self.assertEqual(read("docs/performance.md"), report.advice(), hint)
        self.assertEqual(read("README.md"), report.readme(), hint)


class ProgramTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))

    def test_demo(self):
        output = run("examples.demo")
        errors = re.findall(r"^.{48} *(\d\.\d\d|exact) ", output, re.MULTILINE)
        self.assertLen(errors, 7)
        self.assertLessEqual(max(float(e) for e in errors if e != "exact"), 1)
        self.assertRegex(output, r"(?s)cured by stabilize.*no search.*FAILED")
        self.assertRegex(output, r"jit +\d+% +[1-9]\d+%\s+reproducible +0% +0%")

    def test_siren_learns(self):
        output = run("examples.siren", "--steps=100", f"--output={self.folder / 'fit.png'}")
        self.assertLess(float(re.search(r"error (\S+);", output)[1]), 0.02)
        self.assertTrue((self.folder / "fit.png").exists())

    def test_rotary_table(self):
        output = run("examples.rotary_table", "--positions=20000", f"--output={self.folder}/e.png")
        usual, ours = map(float, re.findall(r"largest error (\S+)", output))
        self.assertGreater(usual, 1e-4)
        self.assertLess(ours, 1e-7)

    def test_a_nan_loss_is_found_and_cured(self):
        output = run("examples.nan_loss", f"--output={self.folder / 'loss.png'}")
        self.assertRegex(output, r"(?s)is nan at step.*cancellation .* cured by.*the loss is 0\.0")

    @parameterized.parameters("--xla_cpu_max_isa=AVX", "")
    def test_a_transformer_trains_to_the_committed_bits(self, flags):
        """On one device, with no fused multiply-add and with it. `test_distributed` has four."""
        output = run("examples.same_bits", XLA_FLAGS=flags)
        self.assertRegex(output, r"weights \w+: the same")

    def rows(self, module, *flags):
        run(module, "--rounds=1", f"--json={self.folder / 'rows.json'}", *flags)
        return json.loads((self.folder / "rows.json").read_text())["rows"]

    def test_operator_benchmark(self):
        rows = self.rows("benchmarks.operators", "--operators=cosh", "--log2_sizes=10")
        (ours,) = (row for row in rows if row["candidate"] == "high_precision")
        self.assertBetween(ours["ulp"], 0.4, 1)
        self.assertContainsSubset(["copy", "jnp"], ours["times_faster"])

    def test_every_steering_pass_has_a_benchmark(self):
        steering = {each.__name__ for each in pipeline.ON_A_CPU}
        self.assertContainsSubset(steering, passes.cases())
        for rows in report.load("passes").values():
            self.assertEqual({row["pass"] for row in rows}, set(passes.cases()))

    def test_workload_benchmark(self):
        rows = self.rows("benchmarks.workloads", "--programs=fourier_sum", "--size=0.1")
        self.assertLen(rows, 8)


if __name__ == "__main__":
    absltest.main()
