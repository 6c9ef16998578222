"""How a wrapper takes its arguments: what is traced, what is state, and when a trace is reused."""
