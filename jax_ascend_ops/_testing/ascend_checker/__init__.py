"""Makes test data for an Ascend kernel, and judges the results that the kernel wrote."""
