"""The published proof agrees with the table, the docs and today's kernels, and it can fail."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jax_ascend_ops as ops
from jax_ascend_ops import _table, testing
from jax_ascend_ops._core import modes
from jax_ascend_ops._testing import references
from jax_ascend_ops._testing.sweeps import checksums, contract, float32_sweep
from tests import bounds, support
from tools import proof_records, proof_report
from tools.proof_records import JNP, Configuration, Key

PUBLISHED = proof_records.load_published()


@functools.cache
def program(configuration, key):
    with jax.default_device(jax.devices("cpu" if configuration.on_cpu else None)[0]):
        return configuration.program(key)


def unproven(name, here):
    """The operator's programs that differ from those of the nearest published configuration."""
    plain = [each for each in PUBLISHED if each.on_cpu and not each.max_isa]
    stale = []
    for each in [here] if here in PUBLISHED else plain:
        records = {k: r for k, r in PUBLISHED[each].items() if k.name == name and k.column != JNP}
        stale.append([k for k, r in records.items() if program(each, k) != r["program"]])
    return min(stale, key=len)


class PublishedTest(parameterized.TestCase):
    def test_the_page_is_what_the_data_and_the_table_give(self):
        self.assertEqual(
            proof_report.PAGE.read_text(encoding="utf-8"),
            proof_report.page(PUBLISHED),
            "run python -m tools.prove --render-only",
        )

    def test_every_record_meets_its_bound(self):
        breaches = [
            f"{configuration} {key}: {record['max_ulp']} ULP, {record['asymmetric']} asymmetric"
            for configuration, records in PUBLISHED.items()
            for key, record in records.items()
            if key.column != JNP
            and (
                record["asymmetric"]
                or float(record["max_ulp"])
                > bounds.bound(key.name, key.mode, key.dtype, configuration.platform(key))
            )
        ]
        self.assertEmpty(breaches)

    @parameterized.parameters(*proof_records.DTYPES)
    def test_one_configuration_covers_the_whole_table(self, dtype):
        complete = [
            configuration
            for configuration, records in PUBLISHED.items()
            if all(
                key in records for name in _table.IN_ULP for key in configuration.keys(name, dtype)
            )
        ]
        self.assertNotEmpty(complete, "run make accuracy")

    @parameterized.parameters(*support.ROUNDABLE)
    def test_correct_rounding_is_proven_on_both_versions_with_and_without_fma(self, name):
        cpus = [each for each in PUBLISHED if each.on_cpu]
        self.assertCountEqual([each.max_isa for each in cpus], [None, None, "AVX", "AVX"])
        for dtype in ("float32", "float16", "bfloat16"):
            records = [PUBLISHED[each][Key(name, dtype, modes.ROUNDED)] for each in cpus]
            facts = {(r["coverage"], r["misrounded"], r["checksum"]) for r in records}
            self.assertEqual(facts, {(proof_records.EVERY_INPUT, 0, records[0]["checksum"])})

    def test_an_exhaustive_record_counts_every_input(self):
        for records in PUBLISHED.values():
            for key, record in records.items():
                if (
                    record["coverage"] != proof_records.EVERY_INPUT
                    or key.column == JNP
                    or bounds.limit(key.name, key.mode) < np.inf
                ):
                    continue
                count = 256 ** np.dtype(key.dtype).itemsize * len(references.part_names(key.name))
                self.assertEqual(record["count"], count, key)

    @parameterized.parameters(*_table.IN_ULP)
    def test_the_kernels_are_the_ones_that_were_measured(self, name):
        """A jax with no record of its own must lower them just as one that has a record does."""
        stale = unproven(name, Configuration.current())
        self.assertEmpty(stale, f"run python -m tools.prove {name}")


class BiteTest(parameterized.TestCase):
    @parameterized.parameters(1.2345678, -1.2345678)
    def test_a_function_wrong_at_one_input_is_caught(self, at):
        at = np.float32(at)

        @jax.jit
        def spoiled(x):
            return jnp.where(x == at, ops.cos(x) + 2.0**-23, ops.cos(x))

        result = testing.sweep(spoiled, "cos", low=at - 0.1, high=at + 0.1)
        self.assertEqual((result.worst_input, result.histogram[np.inf]), (at, 0))
        self.assertBetween(result.max_ulp, 3.49, 4.51)
        self.assertEqual(result.histogram[4] + result.histogram[16], 1)

    def test_a_record_over_its_bound_or_out_of_symmetry_is_a_breach(self):
        cpu = Configuration("cpu", "0")
        record = {"max_ulp": 0.7, "worst_input": "0x1p+0", "asymmetric": 0}
        portable = Key("cos", "float32", "portable")
        self.assertIn("0.51", cpu.breach(Key("cos", "float32", "high_precision"), record))
        self.assertIsNone(cpu.breach(portable, record))
        self.assertIn("mirror", cpu.breach(portable, record | {"asymmetric": 1}))

    def test_a_jax_with_no_record_is_held_to_the_nearest_one(self):
        later = Configuration("cpu", "99")
        self.assertEqual(unproven("square", later), unproven("square", Configuration.current()))
        with mock.patch(f"{__name__}.program", return_value="changed"):
            self.assertNotEmpty(unproven("square", later))

    def test_a_strided_run_cannot_be_published(self):
        records = {Key("cos", "float32", "portable"): {"coverage": "stride 3", "max_ulp": 1}}
        with self.assertRaisesRegex(ValueError, "stride 3"):
            proof_report.page({Configuration("cpu", "0"): records})

    @parameterized.parameters(
        ("sin", 2.0**-60, 2.0**-59, 1),  # A whole binade, whose results lie on a line.
        ("log", -2.0, -1.0, 1),  # And one of NaN.
        ("sincos", -3.0, 5.0, 99_991),
    )
    def test_a_sweeps_checksum_is_the_sum_that_the_manual_defines(self, name, low, high, stride):
        candidate = contract.Candidate(contract.public_operator(name, modes.ROUNDED), summed=True)
        parts = references.resolve(name)
        chunks = float32_sweep.plan([candidate], parts, stride, (low, high))
        words = [(c.first + c.step * np.arange(c.length)) | c.signs[0] for c in chunks]
        x = np.concatenate(words).astype(np.uint32)
        total = 0
        for y in map(np.asarray, jax.tree.leaves(candidate.fn(x.view(np.float32)))):
            y = np.where(np.isnan(y), np.uint32(2**32 - 1), y.view(np.uint32))
            total += int(((2 * x.astype(np.uint64) + 1) * y).sum())
        (tally,) = float32_sweep.run([candidate], parts, chunks)
        self.assertEqual(checksums.spelled(tally.checksum), f"{total % 2**64:016x}")

    def test_checksums_that_differ_cannot_be_published(self):
        key = Key("cos", "float32", modes.ROUNDED)
        spoiled = {key: proof_records.newest(PUBLISHED)[1][key] | {"checksum": "0"}}
        with self.assertRaisesRegex(ValueError, "checksums of cos"):
            proof_report.page(PUBLISHED | {Configuration("cpu", "0"): spoiled})

    def test_a_changed_constant_changes_the_fingerprint(self):
        def fingerprint(c):
            return proof_records.fingerprint(contract.Candidate(lambda x: x * c), "float32")

        self.assertEqual(fingerprint(1 / 3), fingerprint(1 / 3))
        self.assertNotEqual(fingerprint(1 / 3), fingerprint(1 / 3 + 2.0**-25))


if __name__ == "__main__":
    absltest.main()
