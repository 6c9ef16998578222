"""The `plan` command."""

import contextlib
import io
import json
import sys
from pathlib import Path
from unittest import mock

import matplotlib
from absl.testing import parameterized

from jax_ascend_ops import _cli
from tests.command_line import CommandTest, run


class PlanTest(CommandTest):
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

    @parameterized.parameters("8x2048", "8,2048", "(8, 2048)", "[8, 2048]", "8X2048", "8*2048")
    def test_a_shape_is_planned_as_its_size(self, shape):
        report = json.loads(run("plan", "cos", shape, "--json")[1])
        flat = json.loads(run("plan", "cos", "16384", "--json")[1])
        self.assertEqual(report, flat | {"shape": [8, 2048]})

    @parameterized.parameters(
        ("float32", "float fp32 DT_FLOAT ge::DT_FLOAT ACL_FLOAT torch.float np.float32 f4 FLOAT32"),
        ("float16", "half fp16 DT_FLOAT16 float16_t torch.half"),
        ("bfloat16", "bfloat16_t bf16 DT_BF16 AscendC::bfloat16_t"),
        ("float64", "double DT_DOUBLE"),
        ("float8_e4m3fn", "fp8_e4m3fn_t DT_FLOAT8_E4M3FN"),
        ("int32", "int int32_t DT_INT32"),
        ("uint8", "uint8_t"),
    )
    def test_spellings_of_a_dtype(self, dtype, spellings):
        for spelling in spellings.split():
            out = run("plan", "trunc", "9", f"--dtype={spelling}", "--json")[1]
            self.assertEqual(json.loads(out)["dtype"], dtype, spelling)

    @parameterized.parameters(
        ("cos 9 --soc=Ascend910B3", "Ascend registers this plan"),
        ("cos 9 --soc=Ascend950", "differs from Ascend's on the 950 family"),
        ("square 9", "our extension"),
        (f"cos {2**33}", "could not address"),
        (f"trunc {2**40} --soc=Ascend950", "blockTail is our name"),
        ("cos 100 --cores=4", "--cores is 4, but this scheme gives 100 elements to only 1 of them"),
    )
    def test_notes_are_shown(self, arguments, note):
        self.assertIn(note, run("plan", *arguments.split())[1])
        notes = json.loads(run("plan", *arguments.split(), "--json")[1])["notes"]
        self.assertIn(note, " ".join(notes))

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
        ("plan asin 9 --dtype=complex64", "does not take"),
        ("plan cos 9 --colour", "unrecognized"),
        ("plan cos 9 --flagfile=missing", "flagfile"),
        ("plan cos 9 --cores=1000000000000", "at most 65536"),
        ("plan cos 1000000000000000", "32-bit"),
        ("plan cos 9 --plot=a.txt", "png"),
        ("plan cos 9 --plot=a.pgf", "png"),
        ("plan cos 8x", "8x2048"),
        ("plan cos 8x-1", "negative"),
        ("plan cos 1,000,000", "write a size as 1000000"),
        ("plan cos 0x100", "hexadecimal"),
        ("plan cos " + "1x" * 64 + "1", "at most 64 axes"),
        ("plan cos 9 --dtype=fp8", "ambiguous; write float8_e4m3fn or float8_e5m2"),
        ("plan cos 9 --dtype=np.float", "ambiguous; write float32 or float64"),
        ("plan trunc 9 --dtype=i8", "ambiguous; write int8 or int64"),
        ("plan cos 9 --plot=missing/a.png", "No such file"),
        ("plan cos 9 --cores=1025 --plot=a.png", "at most 1024"),
    )
    def test_bad_input_is_one_line_and_status_2(self, command, cause):
        status, out, err = run(*command.split())
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, rf"\Ajax-ascend-ops: error: .*({cause}).*\n\Z")
        self.assertEmpty(list(Path().iterdir()))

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
