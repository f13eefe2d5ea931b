"""The JSON Schema of a config, derived from the settings classes, for editor completion."""

import ast
import dataclasses
import inspect
import itertools
import textwrap
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from nnfs_cli.config.sections import Config, get_default
from nnfs_cli.utils.components import ComponentRegistry, find_settings_class, is_built_in, to_dict

Schema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _BoundsSchemaGenerator(GenerateJsonSchema):
    """Renames bounds such as `ge`, which Pydantic leaves untranslated after a validator."""

    def generate_inner(self, schema: Any) -> Schema:
        return {_BOUNDS.get(k, k): value for k, value in super().generate_inner(schema).items()}


def build_config_schema() -> Schema:
    """Return the schema. `$defs` has sections by class name, and components as REGISTRY.name."""
    definitions: dict[str, Schema] = {}
    root = _build_object_schema(Config, definitions)
    dataset = root["properties"]["dataset"]
    by_name = definitions["Dataset"]["properties"]["type"]["anyOf"][0]
    dataset["anyOf"] = [by_name, {"$ref": dataset.pop("$ref")}]
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "nnet config", **root, "$defs": definitions}


def _build_schema(annotation: Any, definitions: dict[str, Schema]) -> Schema:
    if find_settings_class(annotation) is None:
        return TypeAdapter(annotation).json_schema(schema_generator=_BoundsSchemaGenerator)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _build_schema(arguments[0], definitions)
    if origin in (Union, UnionType):
        return {"anyOf": [_build_schema(argument, definitions) for argument in arguments]}
    if origin is list:
        return {"type": "array", "items": _build_schema(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _build_schema(arguments[1], definitions)}
    name = annotation.__name__
    if name not in definitions:
        definitions[name] = {}  # placeholder that ends the recursion through residual blocks
        is_registry = issubclass(annotation, ComponentRegistry)
        build = _build_registry_schema if is_registry else _build_object_schema
        definitions[name] = build(annotation, definitions)
    return {"$ref": f"#/$defs/{name}"}


def _build_registry_schema(
    registry: type[ComponentRegistry], definitions: dict[str, Schema]
) -> Schema:
    members = {name: member for name, member in registry.members.items() if is_built_in(member)}
    bare_names, mappings = [], []
    for name, member in sorted(members.items()):
        mapping = _build_object_schema(member, definitions)
        if not mapping["required"]:
            bare_names.append(name)
        mapping["properties"] = {"type": {"const": name}, **mapping["properties"]}
        definitions[f"{registry.__name__}.{name}"] = mapping
        mappings.append({"$ref": f"#/$defs/{registry.__name__}.{name}"})
    return {"anyOf": [{"enum": bare_names}, *mappings]}


def _build_object_schema(cls: type, definitions: dict[str, Schema]) -> Schema:
    annotations = get_type_hints(cls, include_extras=True)
    descriptions = _read_field_descriptions(cls)
    properties, required = {}, []
    for field in dataclasses.fields(cls):
        entry = _build_schema(annotations[field.name], definitions)
        entry["description"] = descriptions.get(field.name, "")
        if (default := get_default(field)) is dataclasses.MISSING:
            required.append(field.name)
        else:
            entry["default"] = to_dict(default)
        properties[field.name] = entry
    return {
        "type": "object",
        "description": inspect.cleandoc(cls.__doc__ or ""),
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _read_field_descriptions(cls: type) -> dict[str, str]:
    """Return the docstring of each field of `cls`, including inherited fields."""
    descriptions = {}
    for owner in filter(dataclasses.is_dataclass, reversed(cls.__mro__)):
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        for statement, following in itertools.pairwise(definition.body):
            match statement, following:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    descriptions[name] = " ".join(text.split())
    return descriptions
