"""Reads a settings file as dotted keys and their values."""

import configparser
import json
import tomllib
from collections.abc import Iterator
from pathlib import PurePosixPath


def settings_in(name: str, text: str) -> dict[str, object]:
    """Raises ValueError where the text is not valid for the file's kind."""
    import yaml

    suffix = PurePosixPath(name).suffix.lower()
    try:
        if suffix == ".json":
            return dict(flattened(json.loads(text, object_pairs_hook=_unique)))
        if suffix == ".toml":
            return dict(flattened(tomllib.loads(text)))
        if suffix in (".yaml", ".yml"):
            return dict(flattened(yaml.safe_load(text)))
        return _assignments(text)
    except (configparser.Error, yaml.YAMLError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())) from None


def flattened(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and (value or not key):
        for name, item in value.items():
            yield from flattened(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def same(found: object, wanted: object) -> bool:
    """Types count: 30 is not "30", and 1 is not true. Text from INI and .env files has none."""
    if isinstance(found, _Untyped):
        return found.lower() == str(wanted).lower() if isinstance(wanted, bool) else found == str(wanted)
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)


class _Untyped(str):
    pass


class _CaseKeepingParser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _assignments(text: str) -> dict[str, object]:
    """INI, .env and their like. Keys above the first section have no prefix."""
    parser = _CaseKeepingParser(interpolation=None, default_section="", inline_comment_prefixes=("#", ";"))
    parser.read_string(f"[.]\n{text}")
    return {
        f"{section}.{key.removeprefix('export ')}".lstrip("."): _Untyped(value.strip("\"'"))
        for section in parser.sections()
        for key, value in parser[section].items()
    }


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return result
