"""What every layer needs of JAX itself: what this release can do, and how to run a jaxpr."""
