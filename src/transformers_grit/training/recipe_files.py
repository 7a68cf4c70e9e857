"""Recipes as YAML files, with overrides from the command line."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from .recipe import SHORT_FORMS, DetectionRecipe, Recipe, StageOptions


class _StrictLoader(yaml.SafeLoader):
    """YAML lets a repeated key replace the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for (key, _), name in zip(node.value, names, strict=True):
            if names.count(name) > 1:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def load_recipe(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Recipe | DetectionRecipe:
    """Read a recipe. An override's key is a dotted path, such as `data.path` or `stages.0.epochs`."""
    try:
        values = yaml.load(Path(path).read_bytes(), _StrictLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise ValueError(f"{path} is not a recipe: it must hold keys such as `data` and `output_dir`.")
    for key, value in (overrides or {}).items():
        _override(values, key, value)
    stages = values["stages"] if isinstance(values.get("stages"), list) else []
    detects = any(isinstance(part, dict) and part.get("objective") == "detection" for part in (values, *stages))
    kind = DetectionRecipe if detects else Recipe
    try:
        return kind(**{str(key): value for key, value in values.items()})
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem, kind)}" for problem in error.errors())
        raise ValueError(f"The recipe {path} is wrong:\n{problems}") from None


def _override(values: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = values
    try:
        if key in StageOptions.model_fields:  # it is meant for every stage, also those that set their own
            for stage in values.get("stages") or []:
                stage.pop(key, None)
        for name in parents:
            index: Any = int(name) if isinstance(node, list) else name
            child = node[index] if isinstance(node, list) else node.get(index)
            if isinstance(child, str):
                child = {SHORT_FORMS.get(name, "path"): child}
            node[index] = {} if child is None else child
            node = node[index]
        if key in SHORT_FORMS and isinstance(value, str) and isinstance(node.get(key), dict):
            node[key] |= {SHORT_FORMS[key]: value} | ({"backbone": None} if key == "model" else {})
        else:
            node[int(last) if isinstance(node, list) else last] = value
    except (ValueError, IndexError, TypeError, AttributeError):
        raise ValueError(f"The recipe has no place {key!r}. Items of a list are numbered from 0.") from None


def _known_keys(options: type[BaseModel]) -> set[str]:
    schema = options.model_json_schema()
    return {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}


def _explain(problem: Mapping[str, Any], kind: type[BaseModel]) -> str:
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        key = str(problem["loc"][-1])
        close = difflib.get_close_matches(key, _known_keys(kind) - {key}, n=1)
        return f"{place}: unknown key" + (f"; did you mean {close[0]}?" if close else "")
    message = problem["msg"].removeprefix("Value error, ")
    given = "" if problem["type"] in ("missing", "value_error") else f" (got {problem['input']!r})"
    return f"{place}: {message}{given}" if place else message
