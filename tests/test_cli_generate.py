"""The `generate` command, and `check` on what it writes."""

import math
import os
import shlex
from pathlib import Path
from unittest import mock

import gmpy2
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import parameterized

from jax_ascend_ops._cli import array_files, dtypes
from jax_ascend_ops._table import OPERATORS
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.ascend_checker import recipe
from tests.command_line import CommandTest, run

EXACT = [name for name, operator in OPERATORS.items() if operator.exact]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def spelled(values):
    """Tells the zeros apart, and makes all NaNs alike."""
    return [float(value).hex() for value in values]


def rounded(values, dtype):
    """MPFR's rounding to a type that has infinities."""
    info = jnp.finfo(dtype)
    digits, lowest = int(info.nmant) + 1, int(info.minexp - info.nmant) + 1
    context = gmpy2.context(precision=digits, emin=lowest, emax=int(info.maxexp), subnormalize=True)
    return [context.plus(gmpy2.mpfr(value, 1)) for value in values]


class GenerateTest(CommandTest):
    def generate(self, arguments, dtype="float32"):
        """The inputs, the golden values, and the command that it suggests."""
        out = self.output(f"generate {arguments} --dtype={dtype} --out=data")
        paths = [line.removeprefix("wrote ") for line in out.splitlines() if "wrote " in line]
        arrays = [
            [np.fromfile(path, dtype) for path in paths if kind in path]
            for kind in ("input", "golden")
        ]
        return *arrays, " ".join(shlex.split(out.splitlines()[-1])[1:])

    def assert_correctly_rounded(self, name, size, dtype):
        inputs, goldens, command = self.generate(f"{name} {size}", dtype)
        self.assertLen(inputs, OPERATORS[name].arity)
        context = gmpy2.context(precision=2400 if dtype == "float64" else 400)
        rows = zip(*(map(float, x) for x in inputs), strict=True)
        results = zip(*(references.precise_results(name, context, *r) for r in rows), strict=True)
        for golden, true in zip(goldens, results, strict=True):
            self.assertEqual(spelled(golden), spelled(rounded(true, dtype)))
        return inputs, goldens, command

    @parameterized.parameters(*OPERATORS)
    def test_every_operator_from_data_to_verdict(self, name):
        inputs, goldens, command = self.assert_correctly_rounded(name, 400, "float32")
        for x in inputs:
            self.assertContainsSubset(spelled([math.nan, math.inf, 0.0, -0.0]), spelled(x))
        for golden in goldens:  # The recipe stays where the operator is defined.
            self.assertFalse(np.isnan(golden[100:]).any())

        outputs = [word for word in command.split() if "output" in word]
        for golden, path in zip(goldens, outputs, strict=True):
            golden.tofile(path)
        self.assertEqual(self.verdict(command)["misrounded"], 0)
        goldens[0][399] = 0.75 if abs(goldens[0][399]) < 0.1 else 0
        goldens[0].tofile(outputs[0])
        wrong = self.verdict(command, status=1)["wrong"]
        self.assertEqual(wrong, {"count": 1, "first": 399, "last": 399})

    @parameterized.product(
        name=["cosh", *(name for name, op in OPERATORS.items() if op.arity > 1 and not op.prepare)],
        dtype=["float16", "bfloat16", "float64", "float8_e5m2"],
    )
    def test_other_widths_are_correctly_rounded(self, name, dtype):
        self.assert_correctly_rounded(name, 300, dtype)

    @parameterized.parameters(*dtypes.FLOATS)
    def test_npy_files_of_any_float_are_read_back(self, dtype):
        self.output(f"generate square 8x25 --dtype={dtype} --format=npy --out=.")
        self.assertEqual(np.load("golden.npy").shape, (8, 25))
        verdict = self.verdict(f"check square input.npy golden.npy --dtype={dtype}")
        self.assertEqual((verdict["count"], verdict["misrounded"]), (200, 0))

    @parameterized.product(name=EXACT, dtype=["int8", "uint8", "int32", "int64", "uint64"])
    def test_integers_wrap(self, name, dtype):
        xs, (golden,), _ = self.generate(f"{name} 200", dtype)
        info = np.iinfo(dtype)
        self.assertContainsSubset([info.min, info.max], xs[0].tolist())
        context = gmpy2.context(precision=200)
        rows = zip(*([gmpy2.mpfr(n, 64) for n in x.tolist()] for x in xs), strict=True)
        true = [references.precise_results(name, context, *row)[0] for row in rows]
        true = [0 if gmpy2.is_nan(n) else n for n in true]  # A remainder by zero.
        wrapped = [(int(n) - info.min) % 2**info.bits + info.min for n in true]
        self.assertEqual(golden.tolist(), wrapped)

    def test_the_hard_cases_of_cos(self):
        (x,), (golden,), _ = self.generate("cos 2000")
        for hard in ("0x1.f37c8ap+95", "0x1.f9cbe2p+7"):
            (index,) = np.flatnonzero(np.abs(x) == float.fromhex(hard))
            self.assertEqual(golden[index], np.float32(mpmath.cos(float.fromhex(hard))))

    def test_the_hard_cases_of_cosh(self):
        (x,), _, _ = self.generate("cosh 2000")
        last_finite = float.fromhex("0x1.65a9f8p+6")
        self.assertContainsSubset([last_finite, -last_finite, last_finite + 2**-17], x.tolist())

    def test_a_case_that_double_rounding_gets_wrong(self):
        (x,), (golden,), _ = self.generate("cosh 2000", "float16")
        self.assertEqual(golden[x == 0.03125].tolist(), [1.0009765625])

    def test_inputs_follow_canns_recipe(self):
        (x,), _, _ = self.generate("trunc 200000 --recipe-only")
        uniform, normal = x[0::2], x[1::2]
        self.assertLessEqual(np.abs(uniform).max(), 5)
        np.testing.assert_allclose(np.histogram(uniform, 10, (-5, 5))[0], 10_000, rtol=0.05)
        # The variance of the means, and the mean of the variances.
        self.assertAlmostEqual(normal.var(), 100 / 12 + (2**3 - 0.1**3) / 3 / 1.9, delta=0.6)
        self.assertBetween(np.abs(normal).max(), 8, 16)

    def test_the_seed_decides(self):
        for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
            self.output(f"generate trunc 4,10 --seed={seed} --out={folder}")
        self.assertEqual(contents("a"), contents("b"))
        self.assertNotEqual(contents("a")["input.bin"], contents("c")["input.bin"])

    def test_both_formats_hold_the_same_numbers_across_pieces(self):
        with mock.patch.object(recipe, "_PIECE", 7):
            (x,), (golden,), _ = self.generate("trunc 4x10")
            self.output("generate trunc 4x10 --format=npy --out=data")
        self.assertEqual(np.load("data/input.npy").tobytes(), x.tobytes())
        np.testing.assert_array_equal(golden, np.trunc(x))
        self.assertLen(set(spelled(x)), 40)

    def test_an_empty_array(self):
        self.output("generate cos 3,0 --format=npy --out=.")
        self.assertEqual(np.load("golden.npy").shape, (3, 0))

    def test_nothing_is_overwritten_unasked(self):
        Path("golden.bin").write_bytes(b"mine")
        self.assert_refused("generate trunc 8 --out=.", "golden.bin exists.*--force")
        self.assertEqual(contents("."), {"golden.bin": b"mine"})
        self.output("generate trunc 8 --out=. --force")
        self.assertLen(contents(".")["golden.bin"], 32)

    def test_nor_is_a_file_that_appears_meanwhile(self):
        def intrude(*_):
            Path("golden.bin").write_bytes(b"mine")

        with mock.patch.object(array_files, "write_piece", intrude):
            self.assert_refused("generate trunc 8 --out=.", "golden.bin exists")
        self.assertEqual(contents("."), {"golden.bin": b"mine"})

    @parameterized.parameters((KeyboardInterrupt(), 130), (OSError("No space left"), 2))
    def test_a_run_that_is_cut_short_changes_nothing(self, cause, status):
        Path("input.bin").write_bytes(b"mine")
        with mock.patch.object(array_files, "write_piece", side_effect=[None, cause]):
            self.assertEqual(run("generate", "trunc", "8", "--out=.", "--force")[0], status)
        self.assertEqual(contents("."), {"input.bin": b"mine"})

    @parameterized.parameters(
        ("cosine 8 --out=new", "choose from acos"),
        ("cos 8", "--out"),
        ("cos 8 --out=new --dtype=int32", "integers are for fmod, remainder, square, trunc"),
        ("cos 8 --out=new --dtype=complex64", "choose from float64"),
        ("sincos_product 8 --out=new --dtype=half", "use float32"),
        ("cos 8 --out=new --seed=-1", "zero or more"),
        ("cos 8 --out=new --format=csv", "npy"),
        ("cos 100000000x100000000 --out=new", "has only .* free"),
        ("cos 8 --out=file/new", "file is a file"),
        ("cos 8 --out=. --force", "golden.bin is a folder"),
    )
    def test_bad_input_writes_nothing(self, arguments, cause):
        Path("file").touch()
        Path("golden.bin").mkdir()
        self.assert_refused(f"generate {arguments}", cause)
        self.assertCountEqual(os.listdir(), ["file", "golden.bin"])
