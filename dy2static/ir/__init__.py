"""The Program: its types, primitives, builder, printer, verifier and passes."""
