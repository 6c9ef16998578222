"""What decides `check`: golden files, the two standards, padding, integers and pairs."""

import numpy as np
from absl.testing import parameterized

from tests.command_line import CommandTest

X = np.linspace(1, 3, 1001, dtype=np.float32)


def save(**arrays):
    for name, array in arrays.items():
        np.save(name, array)
        array.tofile(f"{name}.bin")


class GoldenTest(CommandTest):
    @parameterized.parameters("y.npy", "my_add y.npy", "my_add x.npy x.npy y.npy", "cos y.npy")
    def test_any_operator_is_judged_with_or_without_its_inputs(self, arguments):
        save(x=X, y=X + X, wide=2 * X.astype(float), other=X + X + (X == 2))
        self.output(f"check {arguments} --golden=wide.npy")
        verdict = self.verdict(f"check {arguments} --golden=other.npy", status=1)
        (worst,) = verdict["worst"]
        self.assertEqual((worst["index"], worst["got"], worst["wanted"]), (500, 4, 5))
        self.assertEqual(worst["input"], [2, 2] if "x.npy" in arguments else None)
        self.assertAlmostEqual(verdict["cann"]["mare"], 1 / 5)

    def test_ulp_decides_only_if_asked(self):
        save(y=(X.view("i4") + 3).view("f4"), g=X)
        command = "check y.bin --golden=g.bin --dtype=float"
        self.assertIn("\nULP   max 3, 1,001 misrounded (does not decide)\n", self.output(command))
        self.output(f"{command} --max-ulp=3")
        self.output(f"{command} --max-ulp=2", status=1)

    def test_each_output_has_its_golden_file(self):
        save(a=X, b=-X)
        self.output("check a.npy b.npy --golden=a.npy --golden=b.npy")
        self.output("check a.npy a.npy --golden=a.npy --golden=b.npy", status=1)

    @parameterized.parameters(
        ("wide.npy --golden=wide.npy", "checks nothing.*--max-ulp"),
        ("cos wide.npy wide.npy --max-ulp=inf", "checks nothing"),
        ("x.bin --golden=wide.bin --dtype=float", "wider type, save it as .npy"),
        ("my_add --golden=x.npy", "needs an output file"),
        ("my_add x.npy x.npy", "unknown operator.*--golden"),
    )
    def test_refusals(self, arguments, cause):
        save(x=X, wide=X.astype(float))
        self.assert_refused(f"check {arguments}", cause)


class StandardTest(CommandTest):
    @parameterized.parameters(("", 1), ("--standard=mere-mare", 1), ("--standard=mixed", 0))
    def test_a_small_error_at_zero_fails_only_the_earlier_standard(self, flag, status):
        save(x=np.float32([0.5, 1.5]), y=np.float32([1e-6, 1]))
        verdict = self.verdict(f"check trunc x.npy y.npy --max-ulp=inf {flag}", status)
        self.assertEqual((verdict["cann"]["passed"], verdict["mixed"]["passed"]), (False, True))

    @parameterized.parameters(("", 0), ("--standard=mixed", 1))
    def test_one_large_error_fails_only_the_present_standard(self, flag, status):
        save(y=np.where(X == 2, 100.1, 100).astype("f4"), g=np.full_like(X, 100))
        out = self.output(f"check y.npy --golden=g.npy {flag}", status)
        self.assertRegex(out, "CANN  passed.*\nMIXED FAILED: 99.9% match.* 1 over the limit")

    def test_a_nan_that_the_mixed_tolerance_lets_pass_is_pointed_out(self):
        save(y=np.where(X == 2, np.nan, X), g=X)
        command = "check y.npy --golden=g.npy"
        out = self.output(f"{command} --standard=mixed")
        self.assertRegex(out, "MIXED passed.* 1 not finite\nnote: A NaN .* in 1 element. ")
        self.assertEqual(
            self.verdict(command, status=1)["mixed"],
            {"matched": 1000 / 1001, "max_abs_error": 0, "limit": 0.01, "over_limit": 0}
            | {"nonfinite": 1, "passed": True},
        )

    def test_the_bound_must_hold_as_well(self):
        save(x=X, y=np.trunc(X) + np.float32(1e-6))
        self.output("check trunc x.npy y.npy --standard=mixed", status=1)

    @parameterized.parameters(("--max-ulp=4", 0), ("--max-ulp=4 --standard=mixed", 1))
    def test_8_bit_floats_are_held_to_a_standard_only_if_asked(self, flags, status):
        save(x=np.ones(4, "float8_e4m3fn"), y=np.full(4, 1.5, "float8_e4m3fn"))
        out = self.output(f"check trunc x.bin y.bin --dtype=fp8_e4m3fn_t {flags}", status)
        self.assertRegex(out, "CANN  FAILED.*\nMIXED FAILED")


class PaddingTest(CommandTest):
    def setUp(self):
        super().setUp()
        save(x=X, y=np.pad(np.trunc(X), (0, 7), constant_values=9), padded=np.pad(X, (0, 7)))

    @parameterized.parameters("trunc x.bin y.bin", "trunc x.npy y.npy", "padded.bin --golden=x.bin")
    def test_padding_is_recognised_and_can_be_skipped(self, files):
        self.assert_refused(f"check {files} --dtype=float", "padded.*--count=1001 ")
        self.assertEqual(self.verdict(f"check {files} --dtype=float --count=1001")["count"], 1001)

    def test_where_every_file_is_padded_the_errors_give_it_away(self):
        self.assertIn("--count", self.output("check trunc padded.npy y.npy", status=1))
        self.output("check trunc padded.npy y.npy --count=7x143")

    @parameterized.parameters(1002, 2048)
    def test_other_lengths_are_not_called_padding(self, size):
        save(y=np.resize(X, size))
        self.assert_refused("check trunc x.npy y.npy", f"y.npy has {size}$")


class IntegerTest(CommandTest):
    def test_square_wraps(self):
        save(x=np.int32([2147483647, -3, 65536]), y=np.int32([1, 9, 0]))
        self.assertIn("EXACT passed", self.output("check square x.bin y.bin --dtype=int32_t"))
        save(y=np.int32([2147483647, 9, 0]))
        out = self.output("check square x.npy y.npy", status=1)
        self.assertIn("[0] x = 2147483647: got 2147483647, wanted 1,", out)

    @parameterized.parameters("trunc x.npy y.npy", "y.npy --golden=x.npy")
    def test_64_bits_are_compared_exactly(self, arguments):
        save(x=np.int64([2**62 + 1, -(2**63)]), y=np.int64([2**62, 2**63 - 1]))
        worst = self.verdict(f"check {arguments}", status=1)["worst"]
        self.assertEqual(
            [(each["wanted"], each["error"]) for each in worst],
            [(-(2**63), 2.0**64), (2**62 + 1, 1)],
        )

    def test_bits_are_not_mistaken_for_integers(self):
        save(x=X.astype("bfloat16").view("u2"))
        self.assert_refused("check cos x.npy x.npy", "holds uint16; if those are the bits")


class PairTest(CommandTest):
    def test_a_rounded_product_fails_an_absolute_bound(self):
        a, b = X * np.float32(1000), X[::-1]
        for product, status in ((a.astype(float) * b.astype(float), 0), (a * b, 1)):
            save(a=a, b=b, s=np.sin(product).astype("f4"), c=np.cos(product).astype("f4"))
            verdict = self.verdict("check sincos_product a.npy b.npy s.npy c.npy", status)
            self.assertEqual((verdict["unit"], verdict["bound"]), ("absolute", 1e-7))

    def test_the_files_are_counted(self):
        save(x=X)
        self.assert_refused("check sincos_product x.npy x.npy x.npy", "needs 2 input files")
