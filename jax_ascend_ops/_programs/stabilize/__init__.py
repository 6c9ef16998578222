"""`stabilize`: stable forms in place of formulas that overflow or cancel."""
