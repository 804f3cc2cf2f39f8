"""Compiles flow graphs through LLVM, into code that reads and writes CPython's objects."""
