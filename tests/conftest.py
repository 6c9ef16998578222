"""Every test sees eight host devices and runs under strict promotion."""

import gc
import tempfile

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# `make test` leaves these to `make test-slow`, so as to need under ten minutes of CPU time.
SLOW = (
    "test_accuracy.py::BoundTest::test_one_operation",
    "test_accuracy.py::BoundTest::test_two_operands",
    "test_audit.py",
    "test_cli_signals.py",
    "test_compiled_programs.py::LoneCallTest",
    "test_contexts.py",
    "test_correct_rounding.py::RoundingTest",
    "test_debugging.py::LeakTest",
    "test_derivatives.py",
    "test_differential.py",
    "test_distributed.py::DistributedTest::test_two_processes",
    "test_environment.py::FlagTest",
    "test_generated_programs.py::GeneratedProgramTest::test_more",
    "test_manual.py::PageTest::test_a_recipe",
    "test_manual.py::PageTest::test_samples",
    "test_manual.py::ProgramTest",
    "test_proof.py::PublishedTest::test_the_kernels",
    "test_reproducible.py::CompositionTest",
    "test_reproducible.py::StepTest::test_every_operator",
    "test_reproducible.py::StepTest::test_the_bits",
    "test_reproducible_decompositions.py::ProgramTest",
    "test_reproducible_decompositions.py::TableTest::test_accurate",
    "test_stabilize_rules.py::RuleTest::test_values",
    "test_stabilize_wide.py::WideTest::test_every_operator",
    "test_substitute_memory.py",
    "test_tiling_running.py::OperatorsTest",
    "test_transformations.py::ExportTest",
)


def pytest_configure(config):
    """A program that several tests build is compiled once in each process of a run.

    Processes do not share a cache, since JAX would let one read an entry that another is writing.
    """
    cache = tempfile.TemporaryDirectory(prefix="compilation-cache-")
    config.add_cleanup(cache.cleanup)
    jax.config.update("jax_compilation_cache_dir", cache.name)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """JAX's caches grow to millions of objects, which the collector would walk again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
