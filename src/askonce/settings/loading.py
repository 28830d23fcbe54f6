"""Reading settings: flags over ASKONCE_* variables over the file."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from askonce.core.errors import SettingsError
from askonce.settings.model import DEFAULT_SERVICE, Settings

Tree = dict[str, Any]

FLAGS = {
    "upstream": f"services.{DEFAULT_SERVICE}.upstreams",
    "upstream_timeout": "services.*.timeout_seconds",
    "host": "host",
    "port": "port",
    "workers": "workers",
    "data_dir": "data_dir",
    "offline": "offline",
    "store": "store.url",
    "namespace": "store.namespace",
    "memory_mb": "store.memory_mb",
    "disk_mb": "store.disk_mb",
    "ttl": "defaults.ttl",
    "reuse_sampled": "defaults.reuse_sampled",
    "shadow": "defaults.shadow",
    "semantic": "semantic.mode",
    "error_budget": "semantic.error_budget",
    "encoder": "semantic.encoder",
    "audit_rate": "audit.rate",
    "log_format": "observe.log_format",
}
"""Each is also a variable: `data_dir` is `--data-dir` and ASKONCE_DATA_DIR."""

_PREFIX = "ASKONCE_"
_OTHER_VARIABLES = (
    "ASKONCE_ADMIN_TOKEN",
    "ASKONCE_CONFIG",
    "ASKONCE_URL",
    "ASKONCE_JUDGE_API_KEY",
    "ASKONCE_ENCODER_API_KEY",
    "ASKONCE_KEY",
)
# Kubernetes sets these for a service that happens to be named askonce.
_SERVICE_LINK = re.compile(r"\w*_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_TCP\w*)=.*|\w*_PORT=tcp://.*")
_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_SWITCHES = ("offline", "reuse_sampled", "shadow")


def load_settings(
    file: Path | None = None, flags: Mapping[str, Any] | None = None, environ: Mapping[str, str] | None = None
) -> Settings:
    """`flags` has names from FLAGS, where None is not given. Raises SettingsError naming the setting."""
    tree = _read(file) if file is not None else {}
    variables = {name: value for name, value in (environ or {}).items() if _is_ours(name, value)}
    given = _from_variables(variables) | {
        name: value for name, value in (flags or {}).items() if value is not None
    }
    if unknown := given.keys() - FLAGS.keys():
        raise SettingsError(f"unknown setting {min(unknown)}{_suggestion(min(unknown), FLAGS)}")
    for name in (name for name in FLAGS if name in given):
        value = given[name]
        _place(tree, FLAGS[name].split("."), str(value) if isinstance(value, Path) else value)
    settings = settings_from(tree)
    _refuse_unknown(variables, settings)
    return settings


def settings_from(tree: Tree) -> Settings:
    """From the tables of askonce.toml, as a dictionary."""
    defaults, policies = tree.get("defaults", {}), tree.get("policies", {})
    if isinstance(defaults, dict) and isinstance(policies, dict):
        tree = tree | {"policies": {name: _merged(defaults, own) for name, own in policies.items()}}
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(_explain(str(error), tree)) from error


def _read(file: Path) -> Tree:
    try:
        tree = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{file} cannot be read: {error}") from error
    if isinstance(folder := tree.get("data_dir"), str) and folder:
        tree["data_dir"] = str(file.parent / Path(folder).expanduser())
    return tree


def _is_ours(name: str, value: str) -> bool:
    return name.startswith(_PREFIX) and bool(value) and not _SERVICE_LINK.fullmatch(f"{name}={value}")


def _from_variables(variables: Mapping[str, str]) -> Tree:
    given: Tree = {name: variables[key] for name in FLAGS if (key := _PREFIX + name.upper()) in variables}
    if "upstream" in given:
        given["upstream"] = given["upstream"].replace(",", " ").split()
    return given | {name: _WORDS.get(given[name].lower(), given[name]) for name in _SWITCHES if name in given}


def _refuse_unknown(variables: Iterable[str], settings: Settings) -> None:
    known = [*(_PREFIX + name.upper() for name in FLAGS), *_OTHER_VARIABLES]
    named = {holder.key_env for holder in (*settings.services.values(), *settings.callers.values())}  # type: ignore[attr-defined]
    named.add(settings.semantic.judge and settings.semantic.judge.api_key_env)
    for name in variables:
        if name not in known and name not in named:
            raise SettingsError(f"unknown variable {name}{_suggestion(name, known)}")


def _place(tree: Any, path: list[str], value: Any) -> None:
    if not isinstance(tree, dict):
        return
    if len(path) == 1:
        tree[path[0]] = value
        return
    for table in tree.values() if path[0] == "*" else [tree.setdefault(path[0], {})]:
        _place(table, path[1:], value)


def _merged(inherited: Any, own: Any) -> Any:
    if isinstance(inherited, dict) and isinstance(own, dict):
        return inherited | {name: _merged(inherited.get(name), value) for name, value in own.items()}
    return own


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.8)
    return f" (did you mean {close[0]}?)" if close else ""


def _explain(message: str, tree: Tree) -> str:
    """msgspec writes `[...]` for a table's name, which is just what the reader needs."""
    problem, _, place = message.partition(" - at `$.")
    place = place.rstrip("`")
    group = place.partition("[...]")[0]
    if "[...]" in place and group in Settings.__struct_fields__:
        kind = Settings.__annotations__[group]
        for name, table in tree[group].items():
            try:
                msgspec.convert({name: table}, kind, strict=False)
            except msgspec.ValidationError:
                place = place.replace("[...]", f".{name}", 1)
                break
    flags = [f" (--{name.replace('_', '-')})" for name, path in FLAGS.items() if path == place]
    problem = problem.replace("Object contains unknown field", "unknown setting")
    return f"{place}{''.join(flags)}: {problem}" if place else problem
