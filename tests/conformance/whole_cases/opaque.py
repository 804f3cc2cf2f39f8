"""Progress bars, files, loggers and callbacks: calls into Python from one Program, and all that they may change."""

import contextlib
import csv
import functools
import io
import json
import logging
import os
import pathlib
import pickle
import random
import tempfile
import threading
import warnings

import numpy as np
from tqdm import tqdm, trange

from dy2static import grad

RATE = 0.5
BARE = {"bar_format": "{desc}{n}/{total}{postfix}", "mininterval": 0, "miniters": 1}  # which shows no times


def without_source(text, **names):
    """The function `f` that the text defines."""
    exec(text, names)
    return names["f"]


def outcome(call):
    try:
        return call()
    except (ValueError, IndexError, OSError, KeyError) as error:
        return repr(error)


# Progress bars


def static_progress_bar_around_a_loop(jit):
    @jit
    def f(x, sink):
        for _ in (bar := tqdm(range(50), file=sink, **BARE)):
            x = x * 0.5
            if x.max() < 0.01:
                break
        print("left", file=sink)
        bar.close()
        return x

    sinks = [io.StringIO() for _ in range(3)]
    return [(f(np.full(2, start), sink), sink.getvalue()) for start, sink in zip((1.0, 1e30, 2.0**49 / 101), sinks)]


def static_bar_with_a_postfix_and_a_count_that_varies(jit):
    @jit
    def f(x, count, sink):
        with trange(1, count, 2, file=sink, **BARE) as bar:
            for step in bar:
                x = x + step
                bar.set_description(f"step {step}")
                bar.set_postfix(peak=x.max())
                bar.set_postfix({"low": float(x.min())})
        return x

    sink = io.StringIO()
    return [f(np.ones(2), count, sink) for count in (12, 15, 0)], sink.getvalue()


def static_bars_over_rows_pairs_and_generators(jit):
    @jit
    def f(x, sink):
        total = np.zeros(2)
        for place, row in enumerate(tqdm(x, file=sink, **BARE)):
            total += place * row
        for place, (a, b) in tqdm(enumerate(zip(x, x[::-1])), total=len(x), file=sink, **BARE):
            total += a * b - place
        for scale, row in zip(x[:3, 0], tqdm([r * 2 for r in x], file=sink, **BARE)):
            total += scale * row
        return total, [np.sin(v) for v in tqdm((r.sum() for r in x if r[0] > 2), file=sink, **BARE)]

    sink = io.StringIO()
    return f(np.arange(12.0).reshape(6, 2), sink), sink.getvalue()


def static_nested_bars_left_by_a_return(jit):
    @jit
    def f(x, sink):
        for _ in trange(6, file=sink, **BARE):
            for _ in trange(5, leave=False, file=sink, **BARE):
                x = x * 2
                if x.sum() > 300:
                    return x
        return -x

    sink = io.StringIO()
    return f(np.ones(2), sink), f(np.zeros(2), sink), sink.getvalue()


def static_bar_from_outside_is_updated_and_read(jit):
    @jit
    def f(x, bar):
        while x.max() > 0.1:
            x = x / 2
            bar.update(2)
            if bar.n >= 12:
                tqdm.write(f"gave up at {bar.n}", file=bar.fp)
                break
        return x * int(bar.n)

    sink = io.StringIO()
    with tqdm(total=20, file=sink, **BARE) as bar:
        return f(np.ones(2), bar), f(np.ones(2), bar), sink.getvalue()


def static_failure_in_the_loop_closes_the_bar(jit):
    @jit
    def f(x, sink):
        total = x * 0
        for step in trange(9, file=sink, **BARE):
            total += x[step]
        return total

    sink = io.StringIO()
    return outcome(lambda: f(np.ones(5), sink)), sink.getvalue()


# Files and loggers


def static_checkpoint_written_every_few_steps(jit):
    @jit
    def f(x, file):
        for step in range(20):
            x = np.cos(x)
            if step % 8 == 0:
                np.save(file, x.round(6))
        return x

    file = io.BytesIO()
    return f(np.ones(2), file), file.getvalue()


def static_files_in_several_formats(jit):
    @jit
    def f(x, folder):
        os.makedirs(os.path.join(folder, "a"), exist_ok=True)
        with open(folder / "a" / "log.csv", "w", newline="") as log:
            writer = csv.writer(log)
            for step in range(6):
                x = x * 2
                writer.writerow([step, x.sum()])
                np.savetxt(folder / f"{step}.txt", x)
                x.tofile(os.path.join(folder, f"{step}.bin"))
                with (folder / f"{step}.json").open("w") as file:
                    json.dump({"step": step, "x": x.tolist()}, file)
                log.write(json.dumps(float(x[0])) + "\n")
        return x, log.closed

    with tempfile.TemporaryDirectory() as name:
        result = f(np.ones(2), pathlib.Path(name))
        return result, {path.name: path.read_bytes() for path in sorted(pathlib.Path(name).rglob("*.*"))}


def static_objects_live_as_long_as_their_variables(jit):
    @jit
    def f(x):
        folder = tempfile.TemporaryDirectory()
        path = os.path.join(folder.name, "x")
        pickle.dump(x, open(path, "wb"))  # noqa: SIM115 - it is closed when it is dropped
        return os.path.getsize(path), path

    size, path = f(np.ones(2))
    return size, os.path.exists(path)


def static_failure_inside_a_with_ends_it(jit):
    @jit
    def f(x, lock, file):
        with lock, file:
            for step in range(9):
                file.write(f"{x[step]} of {x.sum()}")
                if x[step] < 0:
                    raise ValueError("negative")
        return x * 2

    cases = [(x, threading.Lock(), io.StringIO()) for x in (np.ones(9), np.ones(3), -np.ones(9))]
    return [(outcome(functools.partial(f, *case)), case[1].locked(), case[2].closed) for case in cases]


def static_lines_of_a_file_are_parsed(jit):
    @jit
    def f(x, file):
        for line in file:
            if line.startswith("#"):
                continue
            if line.strip() == "end" or "stop" in line:
                break
            name, number = line.split("=")
            x = x * float(number) + len(name)
        return x, file.readline()

    texts = ("# a\nk=2\nlong=0.5\nend\nrest\n", "", "a=b=c\n", "a=b\n")
    return [outcome(functools.partial(f, np.ones(2), io.StringIO(text))) for text in texts]


def static_logger_fetched_by_name(jit):
    @jit
    def f(x):
        logger = logging.getLogger("opaque case")
        logger.setLevel(logging.INFO)
        for step in range(6):
            x = x + 1
            if logger.isEnabledFor(logging.INFO):
                logger.info("step %d: %s", step, x)
            logger.debug("unseen")
        return x

    records, handler = [], logging.Handler()
    handler.emit = lambda record: records.append((record.getMessage(), record.funcName, record.lineno))
    logging.getLogger("opaque case").addHandler(handler)
    try:
        return f(np.ones(2)), records
    finally:
        logging.getLogger("opaque case").removeHandler(handler)


def static_error_state_reaches_the_callee(jit):
    modes = without_source("def f(): return geterr()['divide']", geterr=np.geterr)

    @jit
    def f(x):
        with np.errstate(divide="raise"):
            inside = modes()
        return x + 1, inside, modes()

    return f(np.ones(2))


# Callbacks


def static_callback_stops_the_loop(jit):
    @jit
    def f(x, callback):
        for step in range(30):
            x = x * 0.5
            if callback(step, x) is not None or callback(step - 1, x):
                break
        return x

    text = "def f(step, x): return True if x[0] < limit else None"
    return [f(np.ones(2), without_source(text, limit=limit)) for limit in (0.1, 1e-3, 0)]


def static_helper_is_given_an_object_or_none(jit):
    def scaled(x, mark=1):
        if mark is None:
            return x
        return x * 2

    @jit
    def f(x, marks):
        return scaled(x, next(marks, None)), scaled(x, next(marks, None) if x[0] > 0 else "")

    return f(np.ones(2), iter([])), f(np.ones(2), iter([0, 0]))


def static_gradient_and_logger_under_a_bar(jit):
    logger = logging.Logger("case")

    def loss(w):
        logger.debug("at %s", w)
        return (w**2).sum()

    slope = grad(loss)

    @jit
    def f(w, sink):
        for _ in trange(6, file=sink, **BARE):
            w = w - 0.1 * slope(w)
        return w

    sink = io.StringIO()
    return f(np.ones(3), sink), sink.getvalue()


def static_callback_writes_its_argument(jit):
    clip = without_source("def f(x): x[x > 3] = 0")

    @jit
    def f(x):
        total = 0.0
        for _ in range(8):
            y = x + 1
            before = y * 2
            clip(y[1:])
            total += (before - y * 2).sum()
            x = y
        return x, total

    return f(np.arange(4.0))


def static_callback_writes_an_input_by_another_name(jit):
    weights, fixed = np.ones(3), np.arange(3.0)
    fixed.flags.writeable = False
    decay = without_source("def f(): w[:] = w / 2", w=weights)

    @jit
    def f(x, w, fixed):
        first, total = w[0] + w.sum(), x * 0
        for _ in range(8):
            total += np.exp(w) * x + w[1] + fixed
            w[2] += 1
            decay()
        return total, first, w[0] + w.sum()

    return f(np.ones(3), weights, fixed), weights


def static_callback_keeps_each_array(jit):
    kept = []
    keep = without_source("def f(x): kept.append(x)", kept=kept)

    @jit
    def f(x):
        scratch = np.zeros(300)
        for step in range(6):
            x = np.sqrt(x) + step
            keep(x)
            keep((x * 2)[::2])
            scratch += x
            keep(scratch)
        scratch[0] = -1
        return x.sum()

    return f(np.ones(300)), f(np.full(300, 4.0)), kept, kept[2] is kept[5]


def static_later_call_reads_and_writes_an_array_that_was_kept(jit):
    text = "def f(x=None):\n kept[:] = kept if x is None else x\n kept[0] += 1\n return float(kept[0][0])"
    visit = without_source(text, kept=[])

    @jit
    def f(x):
        own, seen = x * 2, 0.0
        visit((own,))
        for _ in range(6):
            own[0] *= 2
            seen += own.sum() + float(visit()) + own.sum()
        return seen

    return f(np.ones(3))


def static_callback_draws_and_seeds(jit):
    rng = np.random.default_rng(1)
    text = "def f(step):\n np.random.rand(), rng.random(), random.random()\n if step == 3: np.random.seed(5)"
    disturb = without_source(text, np=np, rng=rng, random=random)

    @jit
    def f(x):
        for step in range(8):
            x = x + np.random.rand() + rng.normal() + random.random()
            disturb(step)
        return x

    return f(np.ones(2))


def static_callback_changes_what_was_read_only_before(jit):
    bump = without_source("def f(): act()", act=functools.partial(globals().update, RATE=2.0))

    @jit
    def f(x):
        rate = RATE
        for _ in range(6):
            x = x * rate
            bump()
        return x

    return f(np.ones(2)), f(np.ones(2)), RATE


def static_callback_sees_the_stores_and_fails_in_turn(jit):
    class Solver:
        steps = 0

    look = without_source("def f(s):\n print('saw', s.steps)\n if s.steps == 7: raise KeyError(s.steps)")

    @jit
    def f(solver, x):
        for _ in range(5):
            solver.steps += 1
            x += 1
            look(solver)
            print("after", x)

    solver, x = Solver(), np.zeros(2)
    return [outcome(lambda: f(solver, x)) for _ in range(2)], solver.steps, x


def safe_callback_changes_a_global_unforeseen(jit):
    bump = without_source("def f(): act()", act=functools.partial(globals().update, RATE=2.0))

    @jit
    def f(x):
        for _ in range(6):
            x = x * RATE
            bump()
        return x

    return f(np.ones(2))


def safe_callback_replaces_a_method(jit):
    class Model:
        def step(self, x):
            return x * 2

    patch = without_source("def f(): act()", act=functools.partial(setattr, Model, "step", lambda self, x: x))

    @jit
    def f(model, x):
        for _ in range(6):
            x = model.step(x)
            patch()
        return x

    return f(Model(), np.ones(2))


def safe_manager_swallows_a_failure(jit):
    manager = contextlib.suppress(IndexError)
    swallowing = without_source("def f(): return manager", manager=manager)

    @jit
    def f(x, place):
        with swallowing():
            x = x * x[place[0]]
        return x

    return f(np.ones(2), np.array([5]))


def safe_callback_makes_its_argument_read_only(jit):
    freeze = without_source("def f(x): x.setflags(write=False)")

    @jit
    def f(x):
        freeze(x)
        x += 1

    return outcome(lambda: f(np.ones(2)))


def static_file_is_closed_by_a_finally(jit):
    @jit
    def f(x, place, file):
        try:
            file.write(str(x[place]))
        finally:
            file.close()

    files = io.StringIO(), io.StringIO()
    results = [outcome(functools.partial(f, np.ones(2), np.int64(at), file)) for at, file in zip((1, 2), files)]
    return results, [file.closed for file in files]


def static_read_only_input_beside_a_callback(jit):
    memory = np.ones(3)
    grow = without_source("def f(): memory[0] += 1", memory=memory)

    @jit
    def f(x):
        total = x * 0
        for _ in range(20):
            total += x
            grow()
        return total

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # native code says so if it leaves a call to the interpreter
        return f(np.broadcast_to(memory, (2, 3)))


def static_iterator_is_unpacked(jit):
    @jit
    def f(x, items):
        _, second = items
        return x * float(second)

    iterators = [iter(range(count)) for count in (1, 2, 9)]
    return [(outcome(functools.partial(f, np.ones(2), each)), list(each)) for each in iterators]


def safe_bytes_in_the_order_of_memory(jit):
    return jit(lambda x: (x.T * 2).tobytes("A"))(np.arange(6.0).reshape(2, 3))
