"""The Program. The loose modules say what one is, and build and print it.

Each folder imports only those before it: `primitives`, `analysis`, `verification`, `passes`, `functional`.
"""
