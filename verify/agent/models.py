"""Finding the user's models, and selecting the provider without changing or copying them."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .housekeeping import remove_folder
from .session import StepError

_CONFIG = "genai_config.json"
_LINK_NAME = "original"
_WEIGHT_SUFFIXES = (".onnx", ".ort", ".data", ".onnx_data", ".bin", ".pb", ".safetensors")
_MOST_COPIED_BYTES = 64 << 20
_SMALL_FILE_SUFFIXES = (".json", ".jinja", ".txt")


@dataclass(frozen=True)
class UserModel:
    name: str
    folder: Path
    config: dict[str, Any]
    files: list[Path]
    """Relative to `folder`."""

    @property
    def kind(self) -> str:
        return "vlm" if "vision" in self.config["model"] else "e2e"

    def fingerprint(self) -> str:
        weights = [file for file in self.files if file.suffix.lower() in _WEIGHT_SUFFIXES]
        listing = sorted((file.as_posix(), (self.folder / file).stat().st_size) for file in weights)
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]


def user_path(given: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(given)))


def model_names(given: list[str]) -> list[str]:
    """Each folder's name, with as many of its parents as it takes to tell it from the others."""
    paths = [user_path(path).parts for path in given]
    names = []
    for parts in paths:
        depth = 1
        while any(other != parts and other[-depth:] == parts[-depth:] for other in paths):
            depth += 1
        names.append("/".join(parts[-depth:]))
    return names


def read_model(name: str, given: str) -> UserModel:
    folder = user_path(given)
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
    except OSError as error:
        hint = "give a folder on that machine that was made for ONNX Runtime GenAI"
        raise StepError("model-missing", f"cannot read {folder / _CONFIG}: {error.strerror}", hint) from error
    except ValueError as error:
        raise StepError("config-invalid", f"{folder / _CONFIG} is not valid JSON: {error}") from error
    section = config
    for key in ("model", "decoder"):
        section = section.get(key) if isinstance(section, dict) else None
    if not isinstance(section, dict):
        raise StepError("config-invalid", f"{folder / _CONFIG} has no model.decoder section")
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [child for child in folders if not child.startswith(".")]
        files += [Path(parent, n).relative_to(folder) for n in names if Path(parent, n).is_file()]
    return UserModel(name, folder, config, files)


def make_view(model: UserModel, view: Path, provider: dict[str, Any]) -> str:
    """Make `view` a model folder with the same weights and the guide's edit. Returns how they are shared."""
    config = json.loads(json.dumps(model.config))
    decoder = config["model"]["decoder"]
    if not isinstance(decoder.get("session_options"), dict):
        decoder["session_options"] = {}
    decoder["session_options"]["provider_options"] = [{provider["name"]: provider["options"]}]
    try:
        # First choice, since whatever the provider writes beside the model then lands in the view.
        _link_files(model, view)
        method = "hard links"
    except OSError:
        remove_folder(view)
        _link_folder(model, view)
        _redirect(config["model"])
        method = "a folder link"
    (view / _CONFIG).write_bytes(json.dumps(config, indent=4, ensure_ascii=False).encode())
    return method


def _link_files(model: UserModel, view: Path) -> None:
    view.mkdir(parents=True)
    for file in model.files:
        source, copy = model.folder / file, view / file
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A write to a hard link would reach the user's file, so the configuration is never one.
        if file.suffix.lower() not in _SMALL_FILE_SUFFIXES:
            if sys.platform == "win32" and not os.access(source, os.W_OK):
                raise PermissionError("the link could be deleted only by making the user's file writable")
            os.link(os.path.realpath(source), copy)
        elif file.as_posix().lower() != _CONFIG:
            shutil.copyfile(source, copy)


def _link_folder(model: UserModel, view: Path) -> None:
    """For a model on another drive. GenAI looks for the tokenizer's files in the view itself."""
    view.mkdir(parents=True)
    for file in model.files:
        source = model.folder / file
        is_weights = file.suffix.lower() in _WEIGHT_SUFFIXES or source.stat().st_size > _MOST_COPIED_BYTES
        if len(file.parts) == 1 and not is_weights:
            shutil.copyfile(source, view / file)
    link = view / _LINK_NAME
    try:
        os.symlink(model.folder, link, target_is_directory=True)
    except OSError:
        _make_junction(model.folder, link)
    if not (link / _CONFIG).is_file():
        hint = (
            f"keep the model on the same local drive as {view.parent.parent}, or set a lab host's `workdir`"
        )
        raise StepError("model-unlinkable", f"no link to {model.folder} can be made", hint)


def _make_junction(folder: Path, link: Path) -> None:
    """Unlike a symbolic link, it needs no privilege. The caller finds out whether it worked."""
    if sys.platform == "win32":
        import _winapi

        with suppress(OSError):
            _winapi.CreateJunction(str(folder), str(link))


def _redirect(section: Any) -> None:
    """GenAI refuses absolute names and `..`, so they go through the link."""
    if isinstance(section, list):
        for item in section:
            _redirect(item)
    elif isinstance(section, dict):
        for key, value in section.items():
            if key.endswith("filename") and isinstance(value, str) and value:
                section[key] = f"{_LINK_NAME}/{value}"
            else:
                _redirect(value)
