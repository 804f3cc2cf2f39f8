"""Files of format version 3 hold checked source, for the functions that run as object code."""

import copy
import json
import pickle
import runpy
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, debug, export_onnx, grad, load, save, to_static
from dy2static.export import documents
from dy2static.objects import builds
from tests.saving.mutating import split
from tests.saving.test_files import refusal, rewrite
from tests.saving.version3 import models

FIXTURE = Path(models.__file__).with_name("survey.d2s")
VECTOR = [InputSpec([None], "float64")]
CALLS = {  # the call that it is saved for, and others
    "fibonacci": [5, 0, 18],
    "is_even": [4, 7, 200],
    "quicksort": [np.array([2.0, 1.0, 3.0]), np.arange(40.0) % 7],
    "flatten": [[1, [2]], [[None, "x"], {"b": [2.5], "a": np.ones(4)}]],
    "reachable": ["d", "e", "b"],
    "anagrams": ["ab", "añ😀"],
    "power": [2, 30, 1],
    "grow": [[2, 1], [key * 37 % 101 for key in range(150)]],
    "huffman": ["aab", "abracadabra"],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.d2s"


def fresh(name):
    """With globals of its own."""
    return runpy.run_path(models.__file__)[name]


def members(path):
    return set(split(path.read_bytes())[0])


@pytest.mark.parametrize(("backend", "is_called"), [("native", True), ("numpy", False)])
@pytest.mark.parametrize("name", CALLS)
def test_a_loaded_function_takes_other_data(name, backend, is_called, path):
    (first, *others), original, static = CALLS[name], fresh(name), to_static(fresh(name), backend=backend)
    if is_called:
        static(first), original(first)
    save(static, path, None if is_called else [first])
    loaded = load(path, backend=backend)
    assert "source" in members(path)
    assert loaded._run is not loaded._function or (backend == "native" and not builds.IS_KNOWN)
    for argument in others:
        np.testing.assert_equal(loaded(argument), original(argument))


@pytest.mark.parametrize("route", ["fixture", "saved twice", "text", "copied", "pickled"])
def test_the_fixture_opens(route, path):
    loaded = load(FIXTURE, backend="numpy")
    if route == "saved twice":
        save(loaded, path)
    elif route == "text":
        documents.convert(FIXTURE, path, as_text=True)
    again = {"copied": copy.deepcopy, "pickled": lambda each: pickle.loads(pickle.dumps(each))}.get(route)
    loaded = again(loaded) if again else load(path, backend="numpy") if path.exists() else loaded
    assert loaded("mississippi") == models.survey("mississippi")


def test_another_process_needs_no_source(path):
    save(models.huffman, path, ["abc"])
    script = "import json, dy2static; print(json.dumps(dy2static.load('model.d2s', backend='numpy')('mississippi')))"
    root = f"import sys; sys.path.append({str(Path(debug.__file__).parents[2])!r}); "
    done = subprocess.run([sys.executable, "-c", root + script], cwd=path.parent, capture_output=True, check=True)
    assert done.stdout.decode().strip() == json.dumps(models.huffman("mississippi"))


def test_specs_methods_and_caches(path):
    save(models.quicksort, path, VECTOR)
    np.testing.assert_equal(load(path, backend="numpy")(np.arange(9.0)[::-1]), models.quicksort(np.arange(9.0)[::-1]))
    save(models.routes, path, [2, 2])
    assert load(path)(40, 40) == models.routes(40, 40)
    save(models.Tree.of([5, 3]).insert, path, [4])
    loaded = load(path, backend="numpy")
    assert [node.key for node in loaded(9)] == [3, 5, 9]
    with pytest.raises(ValueError, match="9 is there") as raised:
        loaded(9)
    assert (type(raised.value).__name__, raised.value.key) == ("Duplicate", 9)
    save(models.fibonacci, path, [3])
    with pytest.raises(RecursionError):
        load(path)(10**6)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_callers_class_stands_for_the_saved_one_of_its_name(backend, path):
    def prune(tree):
        tree.left = tree.left and prune(tree.left)
        return None if type(tree) is models.Tree and models.height(tree) == 1 and tree.key < 2 else tree

    save(prune, path, [models.Tree(3)])
    tree = models.Tree.of([5, 2, 8, 1])
    assert load(path, backend=backend)(tree) is tree and [node.key for node in tree] == [2, 5, 8]


def test_a_long_chain_is_saved(path):
    chain = None
    for key in range(3000):
        chain, chain.left = (node := models.Tree(key)), chain
    assert chain is node

    def find(key):
        node = chain
        while node.key != key:
            node = node.left
        return models.height(node)

    save(find, path, [7])
    assert load(path, backend="numpy")(20) == 21


def test_a_result_that_no_program_can_hold(path):
    save(lambda key: (models.Tree(key), b"tag"), path, [1])
    tree, tag = load(path, backend="numpy")("a")
    assert (tree.key, tree.left, tag) == ("a", None, b"tag")


def test_what_staging_can_save_is_a_program(path):
    def total(values):
        return sum(value * value for value in values)

    save(total, path, [[1.0, 2.0]])
    assert members(path) == {"program", "function", "arrays"}
    static = to_static(total)
    assert static([1.0, 2.0]) == 5 and "object code" in static.explain()
    save(static, path)
    loaded = load(path)
    assert len(loaded.program.inputs) == len(debug.load_program(path).inputs) == 2
    assert (loaded([3.0, 4.0]), loaded([1, 2, 3])) == (25, 14)
    assert to_static(lambda x: loaded([x[0], x[1]]) * x)(np.ones(2)).tolist() == [2, 2]


def halve(x):
    return x.sum() if x.sum() < 1 else halve(x / 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda path: grad(halve)(np.ones(2)),
        lambda path: export_onnx(halve, path.with_suffix(".onnx"), VECTOR),
        lambda path: to_static(halve, backend="xla")(np.ones(2)),
    ],
)
def test_what_needs_a_program_refuses_recursion_on_data(use, path):
    pytest.importorskip("onnx"), pytest.importorskip("jax")
    with pytest.raises(ConversionError, match=r"(?s)halve\(x / 2\).*recursion on data"):
        use(path)


def test_the_tools_say_that_object_code_has_no_program(path):
    static = to_static(models.height, backend="numpy")
    words = to_static(lambda words: len(set(words)), backend="numpy")
    assert (static(models.Tree(1)), words(list(map(str, range(5000))))) == (1, 5000)
    with pytest.raises(AttributeError, match=r"object code.*`prune`"):
        words.program.prune([])
    for subject in (words, words.program):
        with pytest.raises(ValueError, match="object code"):
            debug.draw_block_graphviz(subject, path=path.with_suffix(".dot"))
    save(static, path)  # though its argument is gone
    assert load(path, backend="numpy")(models.KNOWN) == 3


def test_a_loaded_recursion_has_no_program(path):
    save(halve, path, VECTOR)
    with pytest.raises(ConversionError, match="has no Program"):
        load(path).program  # noqa: B018
    with refusal(path, "has no Program"):
        debug.load_program(path)
    loaded = load(path)
    assert to_static(lambda x: loaded(x) + 1)(np.ones(2)) == 1.5


class Lazy:
    def __getattr__(self, name):
        return 0


TABLE = np.arange(4)
HALF, KEYED = TABLE[:2], {models.Branch(1): 2}


def importing():
    import os

    return os


@pytest.mark.parametrize(
    ("helper", "cause", "line"),
    [
        (lambda: open("x"), "`open`", 'open("x")'),  # noqa: SIM115
        (lambda: time.time(), "`time`", "time.time()"),
        (lambda: np.load("x"), "`load`", "np.load"),
        (lambda: TABLE.tofile("x"), "`tofile`", "TABLE.tofile"),
        (lambda: str(TABLE).format(1), "f-string", ".format(1)"),
        (lambda: TABLE.__class__, "`__class__`", "TABLE.__class__"),
        (lambda: [sys], "`sys`", "[sys]"),
        (lambda: Lazy(), "`Lazy.__getattr__`", "Lazy()"),
        (lambda: TABLE + HALF, "share memory", "TABLE + HALF"),
        (lambda: KEYED, "`__hash__`", "lambda: KEYED"),
        (importing, "An import", "import os"),
    ],
)
def test_what_cannot_be_saved_is_refused_at_its_line(helper, cause, line, path):
    static = to_static(lambda words: len(set(words)) or helper(), backend="numpy")
    assert static(list(map(str, range(5000)))) == 5000
    with pytest.raises(ConversionError, match=cause) as raised:
        save(static, path)
    assert line in str(raised.value.position) and raised.value.fix and not path.exists()


def with_body(path, body):
    """A file whose function has been edited by hand."""
    save(models.fibonacci, path, [1])
    text = f"class _:\n def scope():\n  def f(x):\n   {body}"
    rewrite(path, lambda document: document["source"]["objects"][0]["args"].__setitem__(0, text))


@pytest.mark.parametrize(
    "body",
    [
        "import math",
        "class Inner: pass",
        "return x.gi_frame",
        "return x.\N{FULLWIDTH LATIN SMALL LETTER G}i_frame",
        "return __own__(x).__class__",
        "return __own__(x).__init__",
        "return __import__",
        "return __builtins__",
        "x.shape = 1",
        "__own__ = abs",
        "global __own__",
        "return lambda __own__: __own__(x).gi_frame",
        "def __own__(y): return y",
        "return '{0.real}'.format(x)",
        "match x:\n    case object(gi_frame=frame): pass",
        "match x:\n    case __own__: pass",
        "return (",
    ],
)
def test_source_outside_the_subset_does_not_load(body, path):
    with_body(path, body)
    with refusal(path, "not allowed|damaged"):
        load(path)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return __own__(each for each in x).gi_frame", ConversionError),
        ("return __own__(x).ctypes", ConversionError),
        ("return __own__('{0.real}').format(x)", ConversionError),
        ("return __special__(x).__init__", ConversionError),
        ("return __own__(super(object, x)).ctypes", ConversionError),
        ("return type(x)(1)", ConversionError),
        ("return type(type(x))('Made', (), {})", ConversionError),
        ("return type('Made', (), {})", TypeError),
        ("return getattr", NameError),
        ("return __own__(None).left", AttributeError),
    ],
)
def test_the_guards_keep_code_to_plain_objects(body, error, backend, path):
    with_body(path, body)
    with pytest.raises(error):
        load(path, backend=backend)(np.ones(2))


def test_a_namespace_has_fields_and_nothing_else(path):
    with_body(path, "return __own__(x).left or __special__(x).__init__")
    assert load(path)(types.SimpleNamespace(left=3)) == 3
    with pytest.raises(ConversionError, match="SimpleNamespace"):
        load(path)(types.SimpleNamespace(left=0))


@pytest.mark.parametrize(
    "entries",
    [
        [{"kind": "library", "args": ["os.getcwd"]}],
        [{"kind": "library", "args": ["numpy.load"]}],
        [{"kind": "library", "args": ["str.format"]}],
        [{"kind": "module"}],
        [{"kind": "tuple", "args": [{"object": 9}]}],
        [{"kind": "class", "args": ["Text", [{"class": "str"}]]}],
        [{"kind": "class", "args": ["Odd", []], "items": [None, None, "__getattr__", 1]}],
        [{"kind": "class", "args": ["Odd", []], "items": [None, None, "__match_args__", ["__dict__"]]}],
        [{"kind": "class", "args": ["Odd", []]}, {"kind": "instance", "args": [{"object": 1}], "items": ["__x__", 1]}],
        [{"kind": "instance", "args": [{"class": "float"}]}],
    ],
)
def test_objects_outside_the_tables_do_not_load(entries, path):
    save(models.fibonacci, path, [1])
    rewrite(path, lambda document: document["source"]["objects"].extend(entries))
    with refusal(path, "not"):
        load(path)
