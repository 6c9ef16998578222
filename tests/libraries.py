"""Imports the libraries that only tests and the manual's recipes use."""

import importlib
import importlib.util
import os
import unittest

import jax

os.environ["KERAS_BACKEND"] = "jax"

# CI runs on this version too, and there no library's tests are ever skipped.
_OLDEST_JAX = (0, 10, 2)


def imported(name):
    """The module. The test is skipped if its package is installed but does not fit this jax."""
    try:
        return importlib.import_module(name)
    except (ImportError, AttributeError) as error:
        is_installed = importlib.util.find_spec(name.partition(".")[0]) is not None
        if not is_installed or jax.__version_info__[:3] == _OLDEST_JAX:
            raise
        raise unittest.SkipTest(
            f"{name} does not import on jax {jax.__version__}: {error}"
        ) from None
