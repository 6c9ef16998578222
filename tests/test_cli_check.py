"""The `check` command."""

import json
import pathlib
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized

from jax_ascend_ops._cli import check as check_module
from tests.command_line import CommandTest, run


def check(*arguments):
    return run("check", *arguments)


def dump(dtype, function=np.cos):
    x = np.linspace(-3, 3, 24).reshape(4, 6).astype(dtype)
    return x, function(x.astype(np.float64)).astype(dtype)


class CheckTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(check_module, "_PIECE", 10))

    @parameterized.product(
        dtype=["float16", "bfloat16", "float32", "float64"], suffix=["npy", "bin"]
    )
    def test_a_right_dump_passes(self, dtype, suffix):
        for name, array in zip("xy", dump(dtype), strict=True):
            np.save(name, array)
            array.tofile(f"{name}.bin")
        status, out, _ = check("cos", f"x.{suffix}", f"y.{suffix}", f"--dtype={dtype}")
        self.assertEqual(status, 0)
        self.assertIn("has no test" if dtype == "float64" else "CANN  passed", out)

    @parameterized.product(byte_order=["<", ">"], layout=["C", "F"])
    def test_the_worst_element_is_placed_in_any_layout(self, byte_order, layout):
        x, y = dump("float32", np.trunc)
        y[3, 4] += 8 * 2.0**-22
        np.save("x", x)
        np.save("y", y.astype(f"{byte_order}f4", order=layout))
        status, out, _ = check("trunc", "x.npy", "y.npy", "--json")
        (result,) = json.loads(out)["outputs"]
        self.assertEqual((status, result["over_bound"], result["cann"]["passed"]), (1, 1, True))
        self.assertEqual(
            result["worst"],
            [{"index": 22, "input": x[3, 4], "got": y[3, 4], "wanted": 2, "error": 8}],
        )
        self.assertAlmostEqual(result["cann"]["mere"] * 24 * 2**20, 1, places=6)
        self.assertEqual(check("trunc", "x.npy", "y.npy", "--max-ulp=8")[0], 0)

    def test_bfloat16_bits_saved_as_signed_integers(self):
        for name, array in zip("xy", dump("bfloat16"), strict=True):
            np.save(name, array.view(np.int16))
        self.assertEqual(check("cos", "x.npy", "y.npy", "--dtype=bfloat16")[0], 0)

    def test_a_nan_fails_canns_test(self):
        x, y = dump("float16")
        y[0, 0] = np.nan
        np.save("x", x)
        np.save("y", y)
        status, out, _ = check("cos", "x.npy", "y.npy", "--max-ulp=inf")
        self.assertEqual(status, 1)
        self.assertIn("CANN  FAILED", out)
        self.assertIn("[0] x = -0x1.8p+1 (-3.0): got nan", out)

    def test_correct_rounding_passes_canns_test_among_subnormals(self):
        np.save("x", np.float16([3e-4]))
        np.save("y", np.float16([9e-8]))
        self.assertEqual(check("square", "x.npy", "y.npy")[0], 0)

    def test_sincos_takes_the_sine_first(self):
        np.save("x", dump("float32")[0])
        np.save("s", dump("float32", np.sin)[1])
        np.save("c", dump("float32")[1].ravel())
        self.assertEqual(check("sincos", "x.npy", "s.npy", "c.npy")[0], 0)
        self.assertEqual(check("sincos", "x.npy", "c.npy", "s.npy")[0], 1)

    @parameterized.parameters(
        (["absent.npy"], "absent.npy does not exist"),
        (["."], "not a file"),
        (["empty.npy"], "empty.npy is empty"),
        (["none.npy"], "none.npy is empty"),
        (["cut.npy"], "cut.npy is truncated"),
        (["cut_header.npy"], "cut_header.npy is truncated"),
        (["damaged.npy"], "damaged.npy is truncated, or is not a .npy"),
        (["eight.npy"], "view(np.uint8)"),
        (["cut.bin", "--dtype=float32"], "cut.bin is truncated"),
        (["cut.bin"], "needs --dtype"),
        (["renamed.bin", "--dtype=float32"], ".npy header"),
        (["zipped.bin", "--dtype=float32"], "zip archive"),
        (["x.npy", "--count=25"], "has only 24"),
        (["x.npy", "--count=0"], "at least 1"),
        (["transposed.npy", "--count=12"], "unequal shapes"),
        (["x.npy", "--standard=new"], "mere-mare"),
        (["x.npy", "--soc=Ascend1"], "Ascend910B1"),
        (["x.npy", "--plan-as=square"], "add --soc"),
        (["x.npy", "--plan-as=add", "--soc=Ascend950"], "unknown operator"),
        (["x.npy", "--golden=x.npy", "--mode=portable"], "use --max-ulp"),
        (["x.npy", "--golden=x.npy", "--golden=x.npy"], "one --golden"),
        (["x.npy", "--golden=integers.npy"], "unequal types"),
        (["x.npy", "--golden=short.npy"], "unequal lengths"),
        (["y.csv"], "must end in .npy"),
        (["short.npy"], "unequal lengths"),
        (["transposed.npy"], "unequal shapes"),
        (["half.npy"], "unequal types"),
        (["objects.npy"], "objects"),
        (["integers.npy"], "holds int32"),
        (["brain.npy"], "--dtype"),
        (["x.npy", "--dtype=float16"], "holds float32, but --dtype is float16"),
        (["x.npy", "x.npy"], "one output file"),
        (["x.npy", "--max-ulp=nan"], "zero or more"),
        (["x.npy", "--max-ulp=1", "--mode=portable"], "not allowed with"),
    )
    def test_bad_input_gets_one_line(self, arguments, message):
        x, _ = dump("float32")
        arrays = {"x": x, "none": x[:0], "short": x[:2], "transposed": x.T}
        arrays |= {"half": x.astype("f2"), "objects": x.astype(object)}
        arrays |= {"integers": x.astype("i4"), "brain": x.astype("bfloat16")}
        for name, array in (arrays | {"eight": x.astype("float8_e5m2")}).items():
            np.save(name, array)
        whole = pathlib.Path("x.npy").read_bytes()
        contents = {"empty.npy": b"", "cut.npy": whole[:-4], "cut_header.npy": whole[:40]}
        contents |= {"cut.bin": x.tobytes()[:-1], "renamed.bin": whole, "y.csv": b"1,2"}
        contents |= {"damaged.npy": whole.replace(b"(4, 6)", b"(4, 6 ")}
        for name, content in contents.items():
            pathlib.Path(name).write_bytes(content)
        with open("zipped.bin", "wb") as file:
            np.savez(file, x)
        status, out, err = check("cos", "x.npy", *arguments)
        self.assertEqual((status, out, err.count("\n")), (2, "", 1))
        self.assertIn(message, err)


if __name__ == "__main__":
    absltest.main()
