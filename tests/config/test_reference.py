import json
import re
import runpy
from pathlib import Path
from typing import Annotated

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from nnfs_cli.config import schema
from nnfs_cli.utils.components import settings


def test_config_reference_is_current():
    page = Path(__file__).parents[2] / "docs" / "config.md"
    advice = "Run: python docs/config_reference.py > docs/config.md"
    reference = runpy.run_path(page.with_name("config_reference.py"))["reference"]
    assert page.read_text(encoding="utf-8") == reference(), advice


def test_schema_describes_every_key_and_resolves_references(nnet):
    text = nnet("schema").stdout
    definitions = json.loads(text)["$defs"]
    assert {part.split('"')[0] for part in text.split("#/$defs/")[1:]} == set(definitions)
    assert definitions["Layer.dense"]["properties"]["units"]["minimum"] == 1
    assert "relu" in definitions["Layer"]["anyOf"][0]["enum"]
    undescribed = [
        f"{name}.{key}"
        for name, definition in definitions.items()
        for key, entry in definition.get("properties", {}).items()
        if not (entry.get("description") or "const" in entry)
    ]
    assert undescribed == []


def test_schema_uses_standard_bound_keywords():
    document = schema.build_config_schema()
    folds = document["$defs"]["Ensembling"]["properties"]["folds"]
    assert (folds["minimum"], folds["maximum"]) == (2, 100)
    assert re.findall(r'"[lg][et]":', json.dumps(document)) == []


def test_schema_lists_literal_names_as_enum():
    Name = Annotated[str, GetPydanticSchema(lambda *_: core_schema.literal_schema(["a", "b"]))]

    @settings
    class Section:
        one: Name
        optional: Name | None
        by_column: dict[str, Name]

    keys = schema._build_object_schema(Section, {})["properties"]
    entries = keys["one"], keys["optional"]["anyOf"][0], keys["by_column"]["additionalProperties"]
    assert [form["enum"] for form in entries] == [["a", "b"]] * 3
