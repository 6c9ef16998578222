"""How `check` reads files: damaged .npy headers, and files larger than the address space."""

import json
import pathlib
import sys
import warnings
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized
from numpy.lib import format as npy

from jax_ascend_ops._cli import array_files
from tests.command_line import CommandTest

X = np.arange(1, 25, dtype="<f4")
COMMAND = "check y.npy --golden=g.npy"


def write(shape="(24,)", descr="'<f4'", order="False", header=None, version=1, length=None):
    text = header or f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}\n"
    size = (length or len(text)).to_bytes(2 if version == 1 else 4, "little")
    content = npy.magic(version, 0) + size + text.encode() + X.tobytes()
    pathlib.Path("y.npy").write_bytes(content)
    np.save("g", X)


class HeaderTest(CommandTest):
    @parameterized.parameters(
        ({"shape": (2**64,)}, "impossible shape"),
        ({"shape": (2**63,)}, "impossible shape"),
        ({"shape": (0, 2**64)}, "impossible shape"),
        ({"shape": (-1,)}, "impossible shape"),
        ({"shape": (-4, -6)}, "impossible shape"),
        ({"shape": (True, 24)}, "impossible shape"),
        ({"shape": (2**32, 2**32)}, "no file can hold"),
        ({"shape": (2**61 + 3, 8)}, "no file can hold"),  # In 64 bits, the product is 24.
        ({"shape": (2**62 + 24,)}, "header is damaged"),  # In 64 bits, it takes 96 bytes.
        ({"shape": (25,)}, "takes 100 bytes, but 96 follow"),
        ({"shape": (23,)}, "takes 92 bytes, but 96 follow"),
        ({"shape": (24.0,)}, "not a .npy"),
        ({"shape": f"(0x{'f' * 5000},)"}, "not a .npy"),
        ({"shape": f"({'-' * 9000}1,)"}, "not a .npy"),
        ({"descr": "()"}, "not a .npy"),
        ({"descr": "'|V0'"}, "only real floats"),
        ({"descr": "('<f4', (2,))", "shape": (12,)}, "only real floats"),
        ({"order": "'no'"}, "not a .npy"),
        ({"header": "{[]: 1}"}, "not a .npy"),
        ({"header": "{1: 1, 'a': 2}"}, "not a .npy"),
        ({"version": 9}, "version is 9.0"),
        ({"version": 2, "length": 2**32 - 1}, "truncated"),
    )
    def test_damage_gets_one_line(self, damage, cause):
        write(**damage)
        self.assert_refused(COMMAND, f"y.npy .*{cause}")

    @parameterized.parameters(
        {"version": 2}, {"version": 3}, {"shape": "(24L,)"}, {"shape": (1, 24, 1), "order": True}
    )
    def test_other_sound_headers_are_read_quietly(self, **form):
        write(**form)
        with warnings.catch_warnings(action="error"):
            self.assertEqual(self.verdict(COMMAND)["max_ulp"], 0)


class PieceTest(CommandTest):
    @parameterized.parameters("C", "F")
    def test_any_piece_is_read_in_row_major_order(self, layout):
        self.enter_context(mock.patch.object(array_files, "_MOST_MAPPED_BYTES", 20))
        np.save("y", X.reshape(2, 1, 3, 4).astype(">f4", order=layout))
        file = array_files.open_array(pathlib.Path("y.npy"), None)
        for start, stop in (0, 24), (5, 6), (7, 19):
            np.testing.assert_array_equal(file.read(start, stop), X[start:stop])

    @absltest.skipUnless(sys.platform == "linux", "needs sparse files and a limit on addresses")
    def test_count_maps_only_what_it_needs(self):
        rows, columns = 2**30, 64  # 256 GiB, of which only the first row is stored.
        row = np.arange(1, columns + 1, dtype="<f4")
        for name, step in ("raw.bin", 1), ("rows.npy", 1), ("columns.npy", rows):
            with open(name, "wb") as file:
                if name.endswith(".npy"):
                    header = {"descr": "<f4", "fortran_order": step > 1, "shape": (rows, columns)}
                    npy.write_array_header_1_0(file, header)
                offset = file.tell()
                for i, value in enumerate(row):
                    file.seek(offset + 4 * i * step)
                    file.write(value.tobytes())
                file.truncate(offset + 4 * rows * columns)
        np.save("g", row)
        process = self.start(
            f"check raw.bin rows.npy columns.npy {'--golden=g.npy ' * 3} --dtype=float "
            f"--count={columns} --max-ulp=0 --json",
            prelude="import resource; resource.setrlimit(resource.RLIMIT_AS, (2**35, 2**35))",
        )
        out, err = process.communicate(timeout=120)
        self.assertEqual(process.returncode, 0, err)
        self.assertEqual([each["count"] for each in json.loads(out)["outputs"]], [columns] * 3)
