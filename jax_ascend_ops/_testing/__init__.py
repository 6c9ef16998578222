"""The instruments behind `jax_ascend_ops.testing`, the command line and the proof."""
