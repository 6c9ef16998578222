"""The flat program, and the ways to walk, rewrite and keep it whole. It knows no wrapper."""
