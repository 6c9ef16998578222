"""`python -m jax_ascend_ops`: the same program as `jax-ascend-ops`."""

import sys

from jax_ascend_ops._cli import run

if __name__ == "__main__":
    sys.exit(run())
