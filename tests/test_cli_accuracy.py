"""The `accuracy` command."""

import importlib
import json
import pathlib
import sys
import tempfile
from unittest import mock

import jax.numpy as jnp
from absl.testing import absltest, parameterized

from tests.command_line import run
from tools import proof_records

QUICK = "--stride=1048577"


def lopsided_trunc(x):
    return jnp.where(x == -2, -2.0000002, jnp.trunc(x))


def four_at_most(x):
    return jnp.cos(x)[:4]


def accuracy(*arguments):
    return run("accuracy", *arguments)


class AccuracyTest(parameterized.TestCase):
    @parameterized.parameters(
        (["cos", QUICK], "4,096 (stride 1048577)"),
        (["sin", QUICK, "--mode=high_performance"], "|x| <= 1e+07"),
        (["sincos", "--dtype=half"], "131,072 (every input)"),
        (["cosh", "--dtype=float64", "--samples=1000"], "(sampled)"),
        (["square", "--dtype=float8_e4m3fn"], "256 (every input)"),
    )
    def test_our_operators_pass(self, arguments, coverage):
        status, out, _ = accuracy(*arguments)
        self.assertEqual(status, 0, out)
        self.assertIn(coverage, out)

    def test_correct_rounding_prints_the_published_checksum(self):
        _, records = proof_records.newest(proof_records.load_published())
        checksum = records["exp", "bfloat16", "correctly_rounded"]["checksum"]
        flags = "exp", "--dtype=bfloat16", "--mode=correctly_rounded"
        self.assertIn(f"checksum     {checksum}\npassed", accuracy(*flags)[1])
        self.assertEqual(json.loads(accuracy(*flags, "--json")[1])["checksum"], checksum)

    def test_correct_rounding_allows_no_flushed_result(self):
        flags = "--dtype=bfloat16", "--mode=correctly_rounded", "--impl=jax_ascend_ops:exp"
        self.assertEqual(accuracy("exp", *flags)[0], 1)

    def test_another_function_fails_with_its_worst_input(self):
        impl = f"--impl={__name__}:lopsided_trunc"
        status, out, _ = accuracy("trunc", impl, "--stride=1048576")
        self.assertEqual(status, 1)
        self.assertIn("FAILED: 1 ULP at x = -0x1p+1 (-2.0)", out)

    def test_json_is_strict_even_with_infinite_errors(self):
        status, out, _ = accuracy("acos", "--impl=jax.numpy:cos", "--dtype=float16", "--json")
        result = json.loads(out, parse_constant=self.fail)
        self.assertEqual((status, result["passed"], result["exhaustive"]), (1, False, True))
        self.assertEqual((result["max_ulp"], result["count"]), ("inf", 65536))

    def test_plot(self):
        path = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), "error.png")
        accuracy("acos", "--impl=jax.numpy:cos", "--dtype=float16", f"--plot={path}")
        self.assertEqual(path.read_bytes()[:4], b"\x89PNG")

    @parameterized.parameters(
        (["cosine"], "choose from acos"),
        (["cos", "--mode=fast"], "high_performance"),
        (["trunc", "--mode=portable"], "takes no --mode"),
        (["cos", "--dtype=complex64"], "choose from float64"),
        (["cos", "--mode=correctly_rounded", "--dtype=float64"], "choose from 'high_precision'"),
        (["cos", "--stride=0"], "at least 1"),
        (["cos", "--dtype=float64", "--stride=3"], "use --samples"),
        (["cos", "--samples=3"], "use --stride"),
        (["cos", "--impl=jax.numpy:cosine"], "cosine"),
        (["cos", "--impl=jax.numpy:pi"], "not callable"),
        (["cos", QUICK, f"--impl={__name__}:four_at_most"], "cannot use --impl"),
        (["sincos", "--impl=jax.numpy:cos"], "1 results, not 2"),
        (["cos", "--plot=error.doc"], ".png"),
        (["cos", "--plot=error.pgf"], ".png"),
        (["cos", "--plot=no/such/folder.png"], "folder that exists"),
    )
    def test_bad_input_gets_one_line(self, arguments, message):
        status, out, err = accuracy(*arguments)
        self.assertEqual((status, out, err.count("\n")), (2, "", 1))
        self.assertIn(message, err)

    @parameterized.parameters("tqdm", "gmpy2", "matplotlib.figure")
    def test_a_missing_extra_is_named(self, module):
        # Leaving the patch would unload whatever was first imported inside it.
        importlib.import_module("matplotlib.figure")
        with mock.patch.dict(sys.modules, {module: None}):
            status, _, err = accuracy("cos", "--impl=jax.numpy:cos", "--plot=unused.png")
        self.assertEqual(status, 2)
        self.assertIn("jax-ascend-ops[tools]", err)


if __name__ == "__main__":
    absltest.main()
