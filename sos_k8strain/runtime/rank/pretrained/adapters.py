"""Makes an adapter that peft saves name its base as the notebook's machine knows it, and not by a pod's copy.

Only the files change, because peft looks into the base's folder as it saves. A rank that reads them gets the copy.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from ...system.trees import replace_text
from ..import_hooks import after_import
from ..reporting import seat

_BASE = "base_model_name_or_path"
_BASE_TAG = "base_model:adapter:"
_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})")  # in huggingface_hub's cache
_READERS = ("models.auto.auto_factory", "integrations.peft", "pipelines", "modeling_utils")  # in transformers

_origins: dict[str, str] = {}  # of copies, each one's path on the notebook's machine
_pinned: dict[str, str] = {}  # of models whose bare name means a mounted revision, that one's commit


def note_origins(origins: Mapping[str, str]) -> None:
    _install()
    _origins.update(origins)


def note_pins(commits: Mapping[str, str]) -> None:
    _install()
    _pinned.clear()
    _pinned.update(commits)


@functools.cache
def _install() -> None:
    def if_present(adjust: Callable[[Any], None]) -> Callable[[Any], None]:
        def attempt(module: Any) -> None:
            with contextlib.suppress(AttributeError):  # a release that has no such function
                adjust(module)

        return attempt

    after_import("peft.config", if_present(_adjust_configuration))
    after_import("peft.peft_model", if_present(_adjust_model_card))
    for name in _READERS:
        after_import(f"transformers.{name}", if_present(_adjust_reader))


def _at_home(base: str) -> tuple[str, str | None]:
    """A path there; or for one of the hub's models, its name and commit, which hold on any machine."""
    for copy, origin in _origins.items():
        if f"{base}/".startswith(f"{copy}/"):
            path = os.path.normpath(origin + base[len(copy) :])
            match = _SNAPSHOT.fullmatch(path)
            return (match[1].replace("--", "/"), match[2]) if match else (path, None)
    return base, _pinned.get(base.lower())


def _copy_of(base: str, revision: str | None) -> str | None:
    in_cache = f"/models--{base.replace('/', '--')}/snapshots/{revision}"
    for copy, origin in reversed(_origins.items()):
        # What was copied may be a model's folder, or any folder above it.
        home = base if os.path.isabs(base) else origin.partition("/models--")[0] + in_cache
        if f"{home}/".startswith(f"{origin}/") and os.path.isfile(f"{copy}{home[len(origin) :]}/config.json"):
            return copy + home[len(origin) :]
    return None


def _for_this_pod(file: Any) -> Any:
    """That configuration's file, or another that names the copy."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):  # which its reader meets too
        fields = _read(file)
        if copy := _copy_of(fields[_BASE], fields.get("revision")):
            path = os.path.join(seat().scratch, f"adapter-{os.urandom(4).hex()}.json")
            replace_text(path, json.dumps({**fields, _BASE: copy}))
            return path
    return file


def _read(file: str) -> Any:
    with open(file, encoding="utf-8") as text:
        return json.load(text)


def _adjust_configuration(module: Any) -> None:
    kind = module.PeftConfigMixin
    save, read = kind.save_pretrained, kind.from_json_file.__func__

    @functools.wraps(save)
    def save_with_origin(configuration: Any, save_directory: Any, **options: Any) -> None:
        save(configuration, save_directory, **options)
        base = getattr(configuration, _BASE, None)
        if isinstance(base, str) and (home := _at_home(base)) != (base, None):
            fields = _read(file := os.path.join(save_directory, "adapter_config.json"))
            fields.update({_BASE: home[0], "revision": fields.get("revision") or home[1]})
            replace_text(file, json.dumps(fields, indent=2))

    def read_with_copy(cls: Any, /, path_json_file: Any, **options: Any) -> Any:
        return read(cls, _for_this_pod(path_json_file), **options)

    kind.save_pretrained, kind.from_json_file = save_with_origin, classmethod(read_with_copy)


def _adjust_model_card(module: Any) -> None:
    write, cards = module.PeftModel.create_or_update_model_card, module.ModelCard

    @functools.wraps(write)
    def write_with_origin(model: Any, output_dir: Any) -> None:
        write(model, output_dir)
        card = cards.load(file := os.path.join(output_dir, "README.md"))
        if isinstance(base := card.data.get("base_model"), str) and (home := _at_home(base)[0]) != base:
            card.data["base_model"] = home
            if tags := card.data.get("tags"):
                card.data["tags"] = sorted({_BASE_TAG + home if tag == _BASE_TAG + base else tag for tag in tags})
            card.save(file)

    module.PeftModel.create_or_update_model_card = write_with_origin


def _adjust_reader(module: Any) -> None:
    find = module.find_adapter_config_file

    @functools.wraps(find)
    def find_with_copy(*arguments: Any, **options: Any) -> Any:
        return _for_this_pod(find(*arguments, **options))

    module.find_adapter_config_file = find_with_copy
