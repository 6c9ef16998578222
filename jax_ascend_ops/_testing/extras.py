"""Imports of the packages that only the `tools` extra installs."""

import importlib
from types import ModuleType


def require(module: str, purpose: str) -> ModuleType:
    """Imports `module`, or raises an error that says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"{package} is needed for {purpose}; run: pip install 'jax-ascend-ops[tools]'",
            name=package,
        ) from error
