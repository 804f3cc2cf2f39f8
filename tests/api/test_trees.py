"""Walking nested containers."""

import collections

from dy2static.common import trees

Point = collections.namedtuple("Point", "x y")


def test_leaves_paths_and_copies_agree():
    tree = (1, {"a": [2, Point(3, slice(4, 5, 6))]})
    assert list(trees.leaves(tree)) == [leaf for _, leaf in trees.paths(tree)] == [1, 2, 3, 4, 5, 6]
    assert trees.map_leaves(abs, tree) == tree
    for path, leaf in trees.paths(tree):
        assert trees.replaced(tree, path, 0) == trees.map_leaves(lambda x, leaf=leaf: x * (x != leaf), tree)


def test_named_tuples_are_kept_made_plain_or_left_whole():
    assert type(trees.map_leaves(str, Point(1, 2))) is Point
    assert type(trees.map_leaves(str, Point(1, 2), plain=True)) is tuple
    assert trees.map_leaves(len, (Point(1, 2), [1], ("abc",)), trees.TUPLES) == (2, 1, (3,))


def test_find_goes_to_any_depth_and_round_cycles():
    tree = [[[[[["first"]]]]], "second"]
    tree.insert(0, tree)
    assert trees.find(str, tree) == ((1, 0, 0, 0, 0, 0), "first")
    assert trees.find(float, tree) is None
