"""Transformations of whole programs. They read the operator table, and know no operator by name."""
