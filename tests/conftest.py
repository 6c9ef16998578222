"""Every test sees eight host devices and runs under strict promotion."""

import gc

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# `make test` leaves both lists to `make test-slow`, so as to need under ten minutes of CPU time.
SLOW = (
    "test_accuracy.py::BoundTest::test_one_operation",
    "test_accuracy.py::BoundTest::test_two_operands",
    "test_compiled_programs.py::LoneCallTest",
    "test_contexts.py",
    "test_correct_rounding.py::RoundingTest",
    "test_distributed.py::DistributedTest::test_two_processes",
    "test_manual.py::PageTest::test_a_recipe",
    "test_manual.py::PageTest::test_samples",
    "test_manual.py::ProgramTest::test_a_transformer",
    "test_proof.py::PublishedTest::test_the_kernels",
    "test_substitute_memory.py",
)
# CI has time for these on the newest jax only.
SLOWEST = (
    "test_audit.py",
    "test_cli_signals.py",
    "test_debugging.py::LeakTest",
    "test_derivatives.py",
    "test_differential.py",
    "test_environment.py::FlagTest",
    "test_manual.py::ProgramTest",
    "test_reproducible.py::CompositionTest",
    "test_reproducible.py::StepTest::test_every_operator",
    "test_stabilize_rules.py::RuleTest::test_values",
    "test_tiling_running.py::OperatorsTest",
    "test_transformations.py::ExportTest",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(SLOW + SLOWEST):
            item.add_marker(pytest.mark.slow)
        if name.startswith(SLOWEST) and not name.startswith(SLOW):
            item.add_marker(pytest.mark.slowest)


def pytest_collection_finish():
    """JAX's caches grow to millions of objects, which the collector would walk again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
