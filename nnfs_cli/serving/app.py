"""The HTTP routes, and the validation of their requests."""

import json
from typing import Any

import polars as pl
from pydantic_core import from_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.preprocessing.encoder import Encoder, TableEncoder
from nnfs_cli.serving.openapi import MAX_BODY_BYTES, WARNINGS_HEADER, describe_api
from nnfs_cli.utils.errors import InputError, format_count, quote_values

_SMALL_BODY_BYTES = 16_000  # up to this size, thread dispatch overhead exceeds its benefit
_MAX_HEADER_BYTES = 3000  # proxies often allow 4 kB for all of a response's headers
_NESTED_TYPES = frozenset({list, dict})

Record = dict[str, Any]


class InvalidJsonError(InputError):
    """The request body is not valid JSON."""


def make_app(predictor: Predictor) -> Starlette:
    specification = describe_api(predictor, _predict_missing_record(predictor).schema)
    max_rows = predictor.max_batch_rows

    def make_response(body: bytes, interval: float | None) -> Response:
        if len(records := _parse_records(body)) > max_rows:
            raise _make_size_error(f"{len(records):,} records", max_rows)
        drift = DriftCollector()
        rows = _select_model_columns(records, predictor.encoder)
        frame = predictor.predict_frame(rows, interval=interval, drift=drift)
        headers = _make_warning_headers(drift.format_messages())
        return Response(frame.write_json(), headers=headers, media_type="application/json")

    async def handle_predict(request: Request) -> Response:
        interval, body = _parse_interval(request), await _read_body(request)
        if len(body) <= _SMALL_BODY_BYTES:
            return make_response(body, interval)
        return await run_in_threadpool(make_response, body, interval)

    routes = [
        Route("/predict", handle_predict, methods=["POST"]),
        Route("/health", JSONResponse({"status": "ok"}), methods=["GET"]),
        Route("/openapi.json", JSONResponse(specification), methods=["GET"]),
    ]
    client_errors = InputError, HTTPException, ClientDisconnect
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(client_errors, _handle_error))


def _predict_missing_record(predictor: Predictor) -> pl.DataFrame:
    """Predict a record of missing values, to get the output schema and warm up `predictor`."""
    encoder = predictor.encoder
    record = {column.name: 1 if column is encoder.exposure else None for column in encoder.columns}
    return predictor.predict_frame([record], drift=DriftCollector())


def _parse_interval(request: Request) -> float | None:
    parameters = request.query_params
    if unknown := [name for name in parameters if name != "interval"]:
        raise InputError(f"/predict has no parameter {quote_values(unknown)}. Use only interval.")
    if (coverage := parameters.get("interval")) is None:
        return None
    try:
        return float(coverage)
    except ValueError:
        raise InputError(
            f"interval is {quote_values([coverage])}, but must be a number, such as 0.9."
        ) from None


async def _read_body(request: Request) -> bytes:
    """Read the body. Raise HTTP 413 if Content-Length or the bytes read exceed MAX_BODY_BYTES."""
    if (size := int(request.headers.get("content-length", 0))) <= MAX_BODY_BYTES:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if (size := len(body)) > MAX_BODY_BYTES:
                break
        else:
            return bytes(body)
    raise _make_size_error(f"at least {size:,} bytes", MAX_BODY_BYTES)


def _make_size_error(size: str, limit: int) -> HTTPException:
    message = f"The request body has {size}, above the limit of {limit:,}. Send smaller batches."
    return HTTPException(413, message)


def _make_warning_headers(messages: list[str]) -> dict[str, str]:
    """Encode `messages` as JSON, which escapes the characters that are invalid in a header."""
    size = 0
    for index, message in enumerate(messages):
        size += len(json.dumps(message)) + len(", ")
        if size > _MAX_HEADER_BYTES:
            omitted = format_count(len(messages) - index, "more warning")
            messages = [*messages[:index], f"And {omitted}."]
            break
    return {WARNINGS_HEADER: json.dumps(messages)} if messages else {}


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    status = 400 if isinstance(error, InvalidJsonError | ClientDisconnect) else 422
    return JSONResponse({"error": str(error)}, status)


def _parse_records(body: bytes) -> list[Any]:
    try:
        records = from_json(body)
    except ValueError as error:
        raise InvalidJsonError(f"The body is not valid UTF-8 JSON: {error}.") from None
    if not isinstance(records, list):
        raise InputError(
            f"The body must be a JSON list of records, got {type(records).__name__}. Wrap a single "
            "record in [ ]."
        )
    return records


def _select_model_columns(records: list[Any], encoder: Encoder) -> list[Record] | dict[str, list]:
    """Return `records` with only the columns of `encoder`, under their training names.

    An absent key is an error, and null is a missing value.
    """
    assert isinstance(encoder, TableEncoder)
    names, rows = [column.name for column in encoder.columns], []
    for row_number, record in enumerate(records, 1):
        location = f"the table row {row_number}"
        if not isinstance(record, dict):
            raise InputError(
                f"{location} must be an object with a key for each column, got "
                f"{quote_values([record])}."
            )
        keys = list(record)
        keys = [keys[index] for index in encoder.schema.find_column_indices(keys, location)]
        rows.append(dict(zip(names, _get_scalar_values(record, keys, location), strict=True)))
    return rows or {name: [] for name in names}


def _get_scalar_values(record: Record, keys: list[str], location: str) -> list[Any]:
    values = [record[key] for key in keys]
    if not _NESTED_TYPES.isdisjoint(map(type, values)):
        key = next(key for key in keys if type(record[key]) in _NESTED_TYPES)
        raise InputError(
            f"{location}: column {quote_values([key])} is {quote_values([record[key]])}, "
            "but a value must be a number, a string, true, false or null."
        )
    # Convert booleans to text, as in a file, so that true is never cast to the number 1.
    return [str(value).lower() if isinstance(value, bool) else value for value in values]
