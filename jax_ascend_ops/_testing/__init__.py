"""The instruments behind `jax_ascend_ops.testing`, the command line and the proof.

`ascend_checker` imports from `sweeps`, both import from `references`, and never the other way.
"""
