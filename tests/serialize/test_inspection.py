"""What is remembered of the imported modules follows every change to them."""

import sys
from types import ModuleType, SimpleNamespace

from daskmr.serialize.classes import listed_subclasses
from daskmr.serialize.inspection import Needs, modules_named, users_modules


def module_at(path):
    module = ModuleType("own")
    module.__file__ = path
    return module


def test_a_module_may_take_the_place_of_another(monkeypatch):
    own = module_at("/project/own.py")
    for module in module_at("/site-packages/own.py"), own, SimpleNamespace(), own, None:
        monkeypatch.setitem(sys.modules, "own", module)
        assert users_modules().get("own") is (own if module is own else None)


def test_modules_are_found_by_either_name_in_the_order_of_their_import(monkeypatch):
    words = {"own_part", "own.other"}
    assert modules_named(words) == []
    for name in "own.other", "own.own_part", "own.own_part.more", "own_part":
        monkeypatch.setitem(sys.modules, name, None)
    assert modules_named(words) == ["own.other", "own.own_part", "own_part"]
    monkeypatch.delitem(sys.modules, "own.other")
    monkeypatch.setitem(sys.modules, "a.own_part", None)
    assert modules_named(words) == ["own.own_part", "own_part", "a.own_part"]


def test_a_package_that_the_program_made_needs_no_file(project, tmp_path, monkeypatch):
    project(own_dot_plugin="")
    own = ModuleType("own")
    own.__path__ = [tmp_path / "own"]
    monkeypatch.setitem(sys.modules, "own", own)
    assert users_modules()["own"] is own
    assert listed_subclasses(Needs({"own"}, set())) == []


def test_the_modules_of_a_package_can_be_found_too(monkeypatch):
    for name in "own.deep.part", "owner", "other.word", "own":
        monkeypatch.setitem(sys.modules, name, None)
    assert modules_named([], "own".__eq__) == ["own.deep.part", "own"]
    assert modules_named(["other.word"], "own".__eq__) == ["own.deep.part", "other.word", "own"]
