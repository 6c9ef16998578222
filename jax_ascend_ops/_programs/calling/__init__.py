"""From a Python call to a jaxpr, and back. Every wrapper takes its arguments here."""
