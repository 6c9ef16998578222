"""What all operators share, for any number of operands. Nothing here knows one by name."""
