"""`tune`: times several ways to compile a program, on the arguments that it will get."""
