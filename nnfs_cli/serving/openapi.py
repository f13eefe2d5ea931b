"""The OpenAPI 3.1 specification of a model's routes, inputs and outputs."""

from typing import Any

import polars as pl

from nnfs_cli import __version__
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.columns import CategoryColumn
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase

MAX_BODY_BYTES = 10_000_000
WARNINGS_HEADER = "Nnet-Warnings"
_MAX_EXAMPLES = 20

Schema = dict[str, Any]


def describe_api(predictor: Predictor, output_schema: pl.Schema) -> Schema:
    """Return the OpenAPI document. `output_schema` excludes the prediction interval columns."""
    inputs = {column.name: _describe_input(column) for column in predictor.encoder.columns}
    outputs = {name: {"type": _get_json_type(dtype)} for name, dtype in output_schema.items()}
    required, parameters = list(outputs), []
    if predictor.intervals:
        schema = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
        text = "The coverage of the prediction interval to add, such as 0.9."
        parameters = [{"name": "interval", "in": "query", "description": text, "schema": schema}]
        for bound in ("lower", "upper"):
            task = predictor.task
            outputs |= task.name_target_columns(bound, [{"type": "number"}] * len(task.columns))
    warnings = {
        "description": "A JSON list of data drift warnings for these records.",
        "schema": {"type": "string"},
    }
    predict = {
        "operationId": "predict",
        "summary": "Predict each record, in order.",
        "parameters": parameters,
        "requestBody": {"required": True, "content": _describe_records(inputs, list(inputs))},
        "responses": {
            "200": {
                "description": "A prediction for each record.",
                "headers": {WARNINGS_HEADER: warnings},
                "content": _describe_records(outputs, required),
            },
            "400": _describe_error("The body is not JSON."),
            "403": _describe_error("A loopback server received a non-loopback Host header."),
            "413": _describe_error(f"Over {MAX_BODY_BYTES:,} bytes, or too many records."),
            "422": _describe_error("A record or a parameter is invalid. Row numbers start at 1."),
        },
    }
    health = {"operationId": "health", "responses": {"200": {"description": "Ready to predict."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"nnet: {', '.join(predictor.task.columns)}", "version": __version__},
        "paths": {"/predict": {"post": predict}, "/health": {"get": health}},
    }


def _describe_input(column: Column) -> Schema:
    """Return the schema of `column`: any scalar, as "$1,200" is a number and 7 may be a level."""
    types = ["number", "string", "boolean", "null"]
    schema: Schema = {"type": types, "description": column.type_name}
    if isinstance(column, NumericColumnBase) and (value_range := column.value_range):
        low, high = map(column.format_value, (value_range.minimum, value_range.maximum))
        schema["description"] += f", from {low} to {high} in training"
    if isinstance(column, CategoryColumn):
        schema["examples"] = [level or None for level in column.levels[:_MAX_EXAMPLES]]
    return schema


def _get_json_type(dtype: pl.DataType) -> str:
    if dtype.is_integer():
        return "integer"
    return "number" if dtype.is_numeric() else "boolean" if dtype == pl.Boolean else "string"


def _describe_object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required}


def _describe_records(properties: Schema, required: list[str]) -> Schema:
    items = _describe_object(properties, required)
    return {"application/json": {"schema": {"type": "array", "items": items}}}


def _describe_error(description: str) -> Schema:
    schema = _describe_object({"error": {"type": "string"}}, ["error"])
    return {"description": description, "content": {"application/json": {"schema": schema}}}
