"""Reading ``mrjob.conf``, and combining settings from several places."""

from __future__ import annotations

import glob
import json as json  # Jobs import it from here, as mrjob happens to allow.
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.errors import PlanError
from daskmr.mrjob.util import expand_path

#: The settings that a file has for one runner, with the path of that file.
Section = tuple[str | None, dict[str, Any]]

_CLEAR_TAG = "!clear"


@lazy_dataclass(frozen=True)
class ClearedValue:
    """A value tagged ``!clear``. It replaces what earlier places set, and does not add to it."""

    value: Any


def _untagged(value: Any) -> Any:
    return value.value if isinstance(value, ClearedValue) else value


def combine_values(*values: Any) -> Any:
    """Return the last value that is not ``None``."""
    return next((value for value in reversed(values) if value is not None), None)


def combine_lists(*seqs: Any) -> list[Any]:
    """Join lists. ``None`` counts as empty, and a string, a dict or a number as one item."""
    items: list[Any] = []
    for seq in seqs:
        if isinstance(seq, Iterable) and not isinstance(seq, str | bytes | dict):
            items += seq
        elif seq is not None:
            items.append(seq)
    return items


def combine_cmds(*cmds: str | Sequence[str] | None) -> list[str] | None:
    """Return the last command that is not ``None``, as a list of words."""
    if (cmd := combine_values(*cmds)) is None:
        return None
    return shlex.split(cmd) if isinstance(cmd, str) else list(cmd)


def combine_paths(*paths: str | None) -> str | None:
    """Return the last path that is not ``None``, with ``~`` and variables expanded."""
    return expand_path(combine_values(*paths))


def combine_path_lists(*path_seqs: Any) -> list[str]:
    """Join lists of paths, and expand ``~``, variables and each glob that matches something."""
    patterns = (expand_path(path) or "" for path in combine_lists(*path_seqs))
    return [path for pattern in patterns for path in sorted(glob.glob(pattern)) or [pattern]]


def combine_dicts(*dicts: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """Merge dicts, of which later ones win. ``ClearedValue(None)`` removes its key."""
    return _merged(dicts)


def combine_envs(*envs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Merge like ``combine_dicts``, but put a later ``...PATH`` in front of an earlier one."""
    return _merged(envs, ":")


def combine_local_envs(*envs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Merge like ``combine_envs``, with this system's separator between paths."""
    return _merged(envs, os.pathsep)


def _merged(dicts: Iterable[Mapping[Any, Any] | None], path_separator: str = "") -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for key, value in (item for each in dicts if each for item in each.items()):
        if isinstance(value, ClearedValue) and value.value is None:
            merged.pop(key, None)
        elif path_separator and key.endswith("PATH") and merged.get(key) and type(value) is str:
            merged[key] = f"{value}{path_separator}{merged[key]}"
        else:
            merged[key] = _untagged(value)
    return merged


def combine_jobconfs(*jobconfs: Mapping[str, Any] | None) -> dict[str, str]:
    """Merge Hadoop settings and spell them as Java does. A value of ``None`` removes one."""
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in combine_dicts(*jobconfs).items()
        if value is not None
    }


def combine_opts(
    combiners: Mapping[str, Callable[..., Any]], *opts_list: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Merge dicts of options, each option by its function in ``combiners`` or else by the last."""
    given: dict[str, list[Any]] = {}
    for name, value in (item for opts in opts_list if opts for item in opts.items()):
        earlier = [] if isinstance(value, ClearedValue) else given.get(name, [])
        given[name] = [*earlier, _untagged(value)]
    return {name: (combiners.get(name) or combine_values)(*given[name]) for name in given}


def find_mrjob_conf() -> str | None:
    """Return ``$MRJOB_CONF``, ``~/.mrjob.conf`` or ``/etc/mrjob.conf``: the first that exists."""
    places = map(expand_path, [os.environ.get("MRJOB_CONF"), "~/.mrjob.conf", "/etc/mrjob.conf"])
    return next((path for path in places if path and os.path.exists(path)), None)


def load_opts_from_mrjob_conf(runner_alias: str, conf_path: str | None = None) -> list[Section]:
    """Return a runner's settings in one file, by default the usual one, and in its includes."""
    return load_opts_from_mrjob_confs(runner_alias, None if conf_path is None else [conf_path])


def load_opts_from_mrjob_confs(
    runner_alias: str, conf_paths: Sequence[str] | None = None
) -> list[Section]:
    """Return a runner's settings in each file, weakest first. ``None`` means the usual file.

    A file that is named twice counts at its last place.
    """
    seen: set[str] = set()

    def strongest_first(paths: Any, folder: str) -> Iterable[Section]:
        for name in reversed(combine_lists(_untagged(paths))):
            path = os.path.join(folder, expand_path(name) or "")
            if (real := os.path.realpath(path)) in seen:
                continue
            if (content := _load(path)) is None:
                yield None, {}
                continue
            seen.add(real)
            yield path, _mapping(_mapping(content, "runners", path), runner_alias, path)
            yield from strongest_first(content.get("include"), os.path.dirname(real))

    if conf_paths is None and not (conf_paths := combine_lists(find_mrjob_conf())):
        return [(None, {})]
    return list(strongest_first(conf_paths, ""))[::-1]


def _mapping(content: dict[str, Any], key: str, path: str) -> dict[str, Any]:
    found = content.get(key) or {}
    if not isinstance(found, dict):
        raise PlanError(f"in the configuration {path}, {key!r} must hold an untagged mapping")
    return found


def _load(path: str) -> dict[str, Any] | None:
    import yaml  # type: ignore[import-untyped]

    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        def construct_cleared(self, node: Any) -> ClearedValue:
            # The value's type follows from its text. As in mrjob, quotes make no difference.
            tag = self.resolve(type(node), node.value, (True, False))
            return ClearedValue(self.construct_object(type(node)(tag, node.value), deep=True))

    Loader.add_constructor(_CLEAR_TAG, Loader.construct_cleared)
    try:
        with open(path, "rb") as file:
            content = _with_tags_on_values(yaml.load(file, Loader))
    except (OSError, yaml.YAMLError) as error:
        raise PlanError(f"cannot read the configuration {path}: {error}") from error
    if not isinstance(content, dict | None):
        raise PlanError(f"the configuration {path} must be a mapping, with the key 'runners'")
    return content


def _with_tags_on_values(data: Any) -> Any:
    """Move each ``!clear`` on a key to its value, and drop those in lists, which mean nothing."""
    if isinstance(data, ClearedValue):
        return ClearedValue(_with_tags_on_values(data.value))
    if isinstance(data, list):
        return [_with_tags_on_values(_untagged(item)) for item in data]
    if not isinstance(data, dict):
        return data
    plain = {key: value for key, value in data.items() if not isinstance(key, ClearedValue)}
    tagged = {key.value: ClearedValue(_untagged(data[key])) for key in data if key not in plain}
    return {key: _with_tags_on_values(value) for key, value in (plain | tagged).items()}


def dump_mrjob_conf(conf: Mapping[str, Any], f: IO[str]) -> None:
    """Write a configuration, such as ``{"runners": {"inline": {...}}}``, to an open file."""
    import yaml

    class Dumper(yaml.SafeDumper):  # type: ignore[misc]
        def represent_cleared(self, cleared: ClearedValue) -> Any:
            node = self.represent_data(cleared.value)
            return type(node)(_CLEAR_TAG, node.value)

    Dumper.add_representer(ClearedValue, Dumper.represent_cleared)
    yaml.dump(conf, f, Dumper)
    f.flush()
