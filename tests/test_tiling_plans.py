"""Plans against published cases, cases worked from Ascend's rules, and properties."""

import dataclasses

import hypothesis
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies as st

from jax_ascend_ops import tiling
from jax_ascend_ops._table import OPERATORS
from jax_ascend_ops._tiling import chips
from jax_ascend_ops.tiling import Block, Soc, plan

CANN_TEST_CHIP = Soc("test", 64, 262144)


class KnownPlansTest(parameterized.TestCase):
    def assert_fields(self, actual, **expected):
        self.assertEqual({name: actual.tiling_data()[name] for name in expected}, expected)

    def test_big_and_small_cores(self):
        actual = plan("cos", 1_000_000, jnp.float32, "Ascend910B1")
        expected = {
            "blockDim": 48,
            "tilingKey": 1,
            "ubPartDataNum": 6136,
            "tailBlockNum": 8,
            "smallCoreDataNum": 20832,
            "smallCoreLoopNum": 4,
            "smallCoreTailDataNum": 2424,
            "bigCoreDataNum": 20840,
            "bigCoreLoopNum": 4,
            "bigCoreTailDataNum": 2432,
        }
        self.assertEqual(actual.tiling_data(), expected)
        self.assertEqual(actual.tile_size, 6136)
        self.assertEqual(actual.blocks[7], Block(145880, 20840, 4, 2432))
        self.assertEqual(actual.blocks[8], Block(166720, 20832, 4, 2424))

    def test_without_big_cores_their_fields_are_zero_and_a_tail_can_be_whole(self):
        self.assert_fields(
            plan("cos", 8 * 2 * 8192, "float32", "Ascend310P3"),
            tilingKey=0,
            bigCoreDataNum=0,
            bigCoreLoopNum=0,
            bigCoreTailDataNum=0,
            smallCoreLoopNum=2,
            smallCoreTailDataNum=8192,
        )

    @parameterized.parameters((6136, 1), (6137, 48))
    def test_one_tile_stays_on_one_core(self, size, cores):
        self.assert_fields(plan("cos", size, "float32", "Ascend910B1"), blockDim=cores)

    def test_fields_count_padding_and_blocks_do_not(self):
        actual = plan("cos", 3, "float16", "Ascend910B1")
        self.assert_fields(actual, smallCoreDataNum=16, ubPartDataNum=6128)
        self.assertEqual(actual.blocks, (Block(0, 3, 1, 3),))

    @parameterized.parameters(
        (4, "int32", 1, 32768, 512, 1, 512, 4), (327600, "int8", 64, 131072, 5120, 64, 5120, 5040)
    )
    def test_canns_trunc_cases(self, size, dtype, cores, tile, block, blocks, tail, last_tail):
        self.assert_fields(
            plan("trunc", size, dtype, CANN_TEST_CHIP),
            coreNum=cores,
            ubFormer=tile,
            blockFormer=block,
            blockNum=blocks,
            blockTail=last_tail,
            dim0=size,
            elemNum=tile,
            ubLoopOfFormerBlock=1,
            ubTailOfFormerBlock=tail,
            ubLoopOfTailBlock=1,
            ubTailOfTailBlock=last_tail,
        )

    def test_even_blocks_can_leave_cores_idle(self):
        actual = plan("square", 1_000_000, "float32", "Ascend950")
        self.assert_fields(actual, coreNum=64, blockFormer=15872, blockNum=64, blockTail=64)
        actual = plan("trunc", 66000, "float32", "Ascend950")
        self.assert_fields(actual, coreNum=64, blockFormer=1536, blockNum=43, ubFormer=15872)

    @parameterized.parameters(
        ("float16", 1), ("bfloat16", 2), ("float32", 3), ("int32", 4), ("int64", 5), ("uint8", 0)
    )
    def test_squares_tiling_key(self, dtype, key):
        self.assert_fields(plan("square", 9, dtype, "Ascend950"), tilingKey=key)

    @parameterized.parameters(
        ("float32", None, 12256), ("float16", None, 8160), ("float32", 1000, 96)
    )
    def test_scratch_chunks(self, dtype, scratch_bytes, chunk):
        actual = plan("cosh", 10**6, dtype, "Ascend910B1", scratch_bytes=scratch_bytes)
        self.assert_fields(actual, calSize=chunk, ubPartDataNum=chunk)
        self.assertEqual(actual.tile_size, chunk)

    @parameterized.parameters(100, 10_000, 10**6 + 1)
    def test_cosh_splits_cores_as_cos_does(self, size):
        cos, cosh = (plan(op, size, "float32", "Ascend910B1") for op in ("cos", "cosh"))
        self.assertEqual([b[:2] for b in cosh.blocks], [b[:2] for b in cos.blocks])

    @parameterized.parameters(
        ("Ascend310P1", 10, 262144),
        ("Ascend310P3", 8, 262144),
        ("Ascend310P7", 8, 262144),
        ("Ascend910B2C", 48, 196352),
        ("Ascend910B4-1", 40, 196352),
        ("Ascend910_9372", 40, 196352),
        ("Ascend910_9381", 48, 196352),
        ("Ascend950PR_950z", 8, 253952),
        ("Ascend950DT_950x", 16, 253952),
        ("Ascend950PR_957b", 56, 253952),
        ("Ascend950DT_9588", 64, 253952),
        ("Ascend950DT_95A2", 72, 253952),
        ("Ascend950PR_957bx", 56, 253952),
        ("Ascend950DT_9581x", 64, 253952),
        ("Ascend950DT_9582x", 64, 253952),
        ("Ascend350_354f", 28, 253952),
        ("Ascend350_355e", 32, 253952),
        ("Ascend910B1", 48, 196352),
        ("Ascend910B2", 48, 196352),
        ("Ascend910B3", 40, 196352),
        ("Ascend910B4", 40, 196352),
        ("Ascend950", 64, 253952),
    )
    def test_chips_in_any_case(self, name, cores, buffer_bytes):
        for spelling in (name, name.lower(), name.upper()):
            self.assertEqual(
                plan("cos", 1, "float32", spelling).soc, Soc(name, cores, buffer_bytes)
            )

    @parameterized.parameters(
        ("cos", "int8", "float32"),
        ("cosh", "bool", "float32"),
        ("cos", "int64", "float64"),
        ("square", "bool", "int32"),
        ("trunc", "bool", "bool"),
        ("trunc", "uint8", "uint8"),
        ("sin", "complex64", "complex64"),
        ("tan", "float8_e5m2", "float8_e5m2"),
    )
    def test_promotion(self, op, given, promoted):
        self.assertEqual(plan(op, 99, given, "Ascend950").dtype, np.dtype(promoted))

    @parameterized.parameters(*OPERATORS)
    def test_size_zero_has_no_blocks(self, op):
        self.assertEqual(plan(op, 0, "float32", "Ascend950").blocks, ())


class OriginTest(parameterized.TestCase):
    @parameterized.parameters(
        ("cos", "float32", "Ascend910B4-1", True, "registers this plan .big and small.*910B"),
        ("cos", "float16", "Ascend950PR_9599", False, "differs.*950.*even blocks.*155648"),
        ("cos", "float32", "Ascend310P3", False, "extension.*the 910B family, not on the 310P"),
        ("cos", "float64", "Ascend910B1", False, "extension.*not float64"),
        ("cos", "float32", Soc("Ascend910B1", 3, 4096), False, "extension.*figures of your own"),
        ("square", "int64", "Ascend950", True, "registers.*even blocks.*inferred"),
        ("square", "int8", "Ascend950", False, "extension.*not int8"),
        ("square", "float32", "Ascend910B1", False, "extension.*the 950 family, not on the 910B"),
        ("trunc", "int8", "Ascend950DT_9571", True, r"on the 950 family\.$"),
        ("trunc", "float16", "Ascend950", True, "inferred"),
        ("cosh", "float32", "Ascend310P1", False, "chunk is that of Ascend's cosh"),
        ("sin", "float32", "Ascend910B1", False, "extension"),
        ("sinh", "float32", "Ascend910B1", False, "extension"),
        ("trunc", "int8", "Ascend950DT_9581x", True, "on the 950 family"),
        ("cos", "float32", "Ascend350_354f", False, "350 family registers is not confirmed"),
        ("square", "float32", "Ascend350_355e", False, "350 family registers is not confirmed"),
        ("cosh", "float32", "Ascend350_355e", False, "350 family registers is not confirmed"),
    )
    def test_a_plan_says_whose_it_is(self, op, dtype, soc, registered, sentence):
        actual = plan(op, 10**6, dtype, soc)
        self.assertEqual(actual.registered, registered)
        self.assertRegex(actual.notes[0], sentence)

    @parameterized.parameters(*OPERATORS)
    def test_registrations_name_real_families_and_dtypes(self, op):
        entries = OPERATORS[op].scheme.ascend
        self.assertContainsSubset({entry.family for entry in entries}, {None, *chips.FAMILIES})
        for dtype in {dtype for entry in entries for dtype in entry.dtypes}:
            self.assertEqual(plan(op, 9, dtype, "Ascend950").dtype.name, dtype)

    def test_cos_keeps_its_fields_on_the_950(self):
        self.assertEqual(plan("cos", 10**6, "float32", "Ascend950").tiling_data()["blockDim"], 64)

    def test_even_blocks_have_64_bit_fields(self):
        data = plan("trunc", 2**40, "float32", "Ascend950").tiling_data()
        self.assertEqual((data["dim0"], data["blockFormer"]), (2**40, 2**34))

    @parameterized.parameters((2**32, False), (2**32 + 1, True), (2**33, True))
    def test_offsets_past_32_bits_get_a_note(self, size, noted):
        notes = plan("cos", size, "float32", "Ascend910B1").notes
        self.assertEqual(any("could not address" in note for note in notes), noted)


class InterfaceTest(parameterized.TestCase):
    def test_public_names(self):
        self.assertCountEqual(tiling.__all__, ["Block", "Plan", "Soc", "plan"])

    def test_plans_are_immutable_values(self):
        first = plan("cos", 10**5, "float32", "Ascend950")
        second = plan("cos", np.int32(10**5), jnp.float32, "ascend950")
        first.tiling_data().clear()
        self.assertLen({first, second}, 1)
        self.assertNotEmpty(first.tiling_data())
        with self.assertRaises(dataclasses.FrozenInstanceError):
            first.tile_size = 1

    def test_the_largest_count_is_planned_and_the_next_refused(self):
        chip = Soc("small tiles", 48, 256)
        self.assertEqual(plan("cos", 48 * (2**32 - 8), "float32", chip).blocks[0].size, 2**32 - 8)
        with self.assertRaisesRegex(ValueError, "bigCoreDataNum.*32-bit"):
            plan("cos", 48 * (2**32 - 8) + 1, "float32", chip)

    @parameterized.parameters(
        (ValueError, "unknown operator.*cosh", {"op": "cosine"}),
        (ValueError, "unknown soc.*Ascend310P1", {"soc": "Ascend1"}),
        (ValueError, "unknown soc", {"soc": 48}),
        (ValueError, "size must not be negative", {"size": -1}),
        (ValueError, "too small for one tile.*256", {"soc": Soc("x", 1, 255)}),
        (ValueError, "too small for one tile.*1024", {"op": "square", "soc": Soc("x", 1, 1023)}),
        (ValueError, "scratch buffer.*too small", {"op": "cosh", "scratch_bytes": 0}),
        (ValueError, "scratch_bytes.*exceeds", {"op": "cosh", "scratch_bytes": 253953}),
        (ValueError, "scratch_bytes is for cosh", {"scratch_bytes": 4096}),
        (ValueError, "dim0.*64-bit", {"op": "square", "size": 2**63}),
        (ValueError, "ubFormer.*32-bit", {"op": "square", "soc": Soc("x", 1, 2**36)}),
        (TypeError, "size must be an integer", {"size": 1.0}),
        (TypeError, "size must be an integer", {"size": True}),
        (TypeError, "asin does not take.*complex64", {"op": "asin", "dtype": "complex64"}),
        (TypeError, "does not take", {"dtype": "U3"}),
        (TypeError, "does not take", {"dtype": "timedelta64"}),
        (TypeError, "None", {"dtype": None}),
    )
    def test_refused_plans(self, error, message, changes):
        arguments = {"op": "cos", "size": 9, "dtype": "float32", "soc": "Ascend950"}
        with self.assertRaisesRegex(error, message):
            plan(**arguments | changes)

    @parameterized.parameters(
        (ValueError, "cores must be at least 1", ("x", 0, 4096)),
        (ValueError, "cores must be at most 65536", ("x", 10**12, 4096)),
        (ValueError, "buffer_bytes", ("x", 1, -1)),
        (TypeError, "cores must be an integer", ("x", 1.5, 4096)),
        (TypeError, "name", (None, 1, 4096)),
    )
    def test_refused_chips(self, error, message, arguments):
        with self.assertRaisesRegex(error, message):
            Soc(*arguments)


class PropertiesTest(absltest.TestCase):
    @hypothesis.settings(max_examples=500, derandomize=True, deadline=None, database=None)
    @hypothesis.given(
        op=st.sampled_from(["cos", "cosh", "square", "trunc"]),
        size=st.integers(1, 5000) | st.integers(1, 2**31),
        dtype=st.sampled_from(["float8_e5m2", "bfloat16", "float32", "float64", "int8", "int32"]),
        soc=st.builds(Soc, st.just("random"), st.integers(1, 80), st.integers(1024, 2**19)),
    )
    def test_blocks_cover_align_and_fit(self, op, size, dtype, soc):
        actual = plan(op, size, dtype, soc)
        itemsize, tile = actual.dtype.itemsize, actual.tile_size
        even = op in ("square", "trunc")

        self.assertBetween(len(actual.blocks), 1, soc.cores)
        self.assertLen(actual.blocks, actual.tiling_data()["blockNum" if even else "blockDim"])
        end = 0
        for block in actual.blocks:
            self.assertEqual(block.offset, end)
            self.assertEqual(block.offset % 512 if even else block.offset * itemsize % 32, 0)
            self.assertBetween(block.last_tile_size, 1, tile)
            self.assertEqual((block.num_tiles - 1) * tile + block.last_tile_size, block.size)
            end += block.size
        self.assertEqual(end, size)

        self.assertEqual(tile * itemsize % (256 if even else 32), 0)
        self.assertLessEqual((2 if even else 4) * tile * itemsize, soc.buffer_bytes)
        if not even:
            sizes = [block.size for block in actual.blocks]
            self.assertEqual(sizes, sorted(sizes, reverse=True))
            self.assertLess((sizes[0] - sizes[-1]) * itemsize, 64)
