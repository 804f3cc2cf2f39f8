"""Calls into Python that a Program could not make as Python does, and inputs that it could not tell apart."""

import logging
import logging.handlers
import os
import tempfile

import numpy as np


def static_exception_is_logged(jit):
    logger = logging.Logger("solver")
    logger.addHandler(kept := logging.handlers.BufferingHandler(10))

    def inverse(x):
        try:
            return np.linalg.inv(np.outer(x, x))
        except np.linalg.LinAlgError:
            logger.exception("singular")
            return np.eye(2)

    def checked(x):
        try:
            if x[0] > 0:
                raise ValueError("positive")
        except ValueError:
            logger.error("bad", exc_info=True)
        return x + 1

    return jit(inverse)(np.ones(2)), jit(checked)(np.ones(2)), [repr(each.exc_info[:2]) for each in kept.buffer]


def static_failure_in_a_handler_has_its_context(jit):
    @jit
    def f(x):
        try:
            return x[int(x[0])]
        except IndexError:
            return os.stat("")

    try:
        return f(np.full(2, 5.0))
    except OSError as error:
        return repr(error.__context__)


def static_two_maps_of_one_file(jit):
    @jit
    def f(written, read):
        for place in range(1, 40):
            written[place] = read[place - 1] + 1
        return read.sum()

    with tempfile.NamedTemporaryFile() as first, tempfile.NamedTemporaryFile() as second:
        a, b = (np.memmap(file, float, "w+", shape=40) for file in (first, second))
        return f(a, b), f(a, np.memmap(first, float, "r+", shape=40))


def static_callback_changes_the_list_that_it_is_given(jit):
    exec("def trim(history):\n    del history[:-2]\n    for _ in (): pass", names := {})

    @jit
    def f(x, history):
        for _ in range(9):
            history.append(x.sum())
            names["trim"](history)
            x = x * len(history)
        return x

    return f(np.ones(2), history := [1.0]), history


def static_later_call_changes_a_list_that_was_kept(jit):
    exec("def visit(*given):\n kept.extend(given)\n given or kept[0].append(1)", names := {"kept": []})
    visit = names["visit"]

    @jit
    def f(x):
        sizes = [2]
        visit(sizes)
        visit()
        return x * len(sizes)

    return f(np.ones(2))
