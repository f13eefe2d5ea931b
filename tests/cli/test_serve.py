"""The server runs as a real process, on a free port of the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from nnfs_cli.serving.openapi import MAX_BODY_BYTES

HOUSE = {"area": 100, "town": "Town A", "garden": "Large"}


@contextmanager
def start_server(run):
    command = [sys.executable, "-m", "nnfs_cli", "serve", run, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            url = process.stdout.readline()
            assert url.startswith("http://127.0.0.1:"), url or process.stderr.read()
            yield int(url.rpartition(":")[2])
        finally:
            process.terminate()
        log = process.communicate(timeout=30)[1]
    assert process.returncode == (130 if os.name == "posix" else 1)  # Windows has no SIGTERM
    assert log.startswith(f"Loading {run}.")
    assert "Traceback" not in log and "Warning" not in log, log


def connect(port):
    return closing(HTTPConnection("127.0.0.1", port, timeout=30))


def send_request(port, body=None, path="/predict"):
    """Return the status code, the JSON body and the Nnet-Warnings header."""
    with connect(port) as connection:
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, content)
        response = connection.getresponse()
        return response.status, json.load(response), response.getheader("Nnet-Warnings")


@pytest.mark.parametrize(("target", "interval"), [("price", 0.9), ("sold", None)])
def test_serve_concurrent_responses_match_predict(nnet, train_houses, houses, target, interval):
    run = train_houses(target)
    options = ["--interval", interval] if interval else []
    nnet("predict", run, "houses.csv", "-o", "out.jsonl", *options)
    expected, records = pl.read_ndjson("out.jsonl"), houses.to_dicts()
    parts = [slice(row, row + 1) for row in range(100)]
    parts[::10] = [slice(row, None) for row in range(10)]  # large enough for the thread pool
    path = f"/predict?interval={interval}" if interval else "/predict"
    with start_server(run) as port, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda part: send_request(port, records[part], path), parts))
        api = send_request(port, path="/openapi.json")[1]["paths"]["/predict"]["post"]
        assert send_request(port, path="/health")[:2] == (200, {"status": "ok"})
        assert send_request(port, [], path)[:2] == (200, [])
    for part, (status, predictions, _) in zip(parts, responses, strict=True):
        assert status == 200
        assert_frame_equal(pl.DataFrame(predictions), expected[part])
    inputs, outputs = (
        message["content"]["application/json"]["schema"]["items"]
        for message in (api["requestBody"], api["responses"]["200"])
    )
    assert inputs["required"] == list(HOUSE)
    assert inputs["properties"]["garden"]["examples"] == ["Large", "None", "Small"]
    assert list(outputs["properties"]) == expected.columns


def test_serve_applies_stored_threshold(nnet, train_houses, houses):
    run = train_houses("sold", "threshold=recall=0.99")
    nnet("predict", run, "houses.csv", "-o", "out.jsonl")
    expected, records = pl.read_ndjson("out.jsonl"), houses.to_dicts()
    is_changed = (expected["prediction"] == "yes") != (expected["probability_yes"] > 0.5)
    row = is_changed.arg_true()[0]
    with start_server(run) as port:
        assert_frame_equal(pl.DataFrame(send_request(port, records)[1]), expected)
        assert_frame_equal(pl.DataFrame(send_request(port, [records[row]])[1]), expected[row])


def test_serve_invalid_cell_error_mentions_no_config_key(train):
    rows = [f"2024-03-{day},{day}.5,{day - 10}:02:03,{day % 7}.5" for day in range(10, 30)]
    Path("t.csv").write_text("\n".join(["day,size,wait,y", *rows]))
    run = train("dataset: {path: t.csv, target: y}\nlayers: [{type: dense, units: 1}]")
    valid = {"day": "2024-03-15", "size": 15, "wait": "5:00:00"}
    with start_server(run) as port:
        for invalid in [*({name: "soon"} for name in valid), {"day": "01/02/2024"}]:
            for records in ([valid | invalid], [valid, valid | invalid]):
                status, content, _ = send_request(port, records)
                assert status == 422 and "dataset." not in content["error"], content


def test_serve_parses_raw_cells_and_locates_invalid_ones(train_houses):
    invalid_requests = [
        ([HOUSE, {"town": "Town A", "garden": "Large"}], 422, "row 2 lacks 'area'"),
        ([{}], 422, "row 1 lacks 'area', 'town', 'garden'"),
        ([HOUSE, HOUSE | {"area": "big"}], 422, "row 2: column 'area' is 'big'"),
        ([HOUSE | {"area": "100,0"}], 422, 'decimal mark "."'),
        ([HOUSE | {"area": True}], 422, "row 1: column 'area' is 'true'"),
        ([HOUSE, HOUSE | {"area": True}], 422, "row 2: column 'area' is 'true'"),
        ([HOUSE | {"town": ["Town A"]}], 422, "row 1: column 'town'"),
        ([HOUSE, 3], 422, "row 2 must be an object"),
        (HOUSE, 422, "list of records"),
        (b"[{", 400, "not valid UTF-8 JSON"),
        (b"[" * 5000, 400, "not valid UTF-8 JSON"),
        (b'[{"\\ud800": 1}]', 400, "not valid UTF-8 JSON"),
    ]
    with start_server(train_houses("price")) as port:
        for body, status, expected in invalid_requests:
            response = send_request(port, body)
            assert response[0] == status and expected in response[1]["error"], response
        for query in ("interval=2", "interval=nan", "interval=wide", "intervall=0.9"):
            status, content, _ = send_request(port, [HOUSE], f"/predict?{query}")
            assert status == 422 and "interval" in content["error"]
        raw = {"GARDEN": "large", "Area": " 100.0", "town": "Town A", "note": {"any": "thing"}}
        status, (canonical, normalized), warnings = send_request(port, [HOUSE, raw])
        assert (status, normalized, warnings) == (200, pytest.approx(canonical), None)
        assert "1 missing value" in send_request(port, [HOUSE | {"area": None}])[2]


def test_serve_isolates_warnings_per_request(train_houses):
    def make_body(index):
        record = HOUSE | {"town": f"東京\n{index}"} if index % 2 else HOUSE
        return [record] * (1000 if index % 3 else 1)

    with start_server(train_houses("price")) as port, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda index: send_request(port, make_body(index)), range(60)))
    assert {(status, warnings) for status, _, warnings in responses[::2]} == {(200, None)}
    for index in range(1, 60, 2):
        (warning,) = json.loads(responses[index][2])
        assert f"such as '東京\\n{index}'." in warning


def test_serve_truncates_warnings_header(train):
    names = [f"measure {index}" for index in range(60)]
    pl.DataFrame({name: [0.5, 1.5, 2.5] * 20 for name in [*names, "y"]}).write_csv("wide.csv")
    run = train("dataset: {path: wide.csv, target: y}\nlayers: [{type: dense, units: 1}]")
    with start_server(run) as port:
        header = send_request(port, [dict.fromkeys(names)])[2]
    *shown, rest = json.loads(header)
    assert len(header) < 4000 and rest == f"And {60 - len(shown)} more warnings."


def test_serve_rejects_oversized_body_before_reading_it_all(train_houses):
    size = MAX_BODY_BYTES + 1
    starts = {
        ("Content-Length", str(size)): b"",
        ("Transfer-Encoding", "chunked"): b"%x\r\n%b\r\n" % (size, b" " * size),
    }
    with start_server(train_houses("price")) as port:
        for header, start in starts.items():
            with connect(port) as connection:
                connection.putrequest("POST", "/predict")
                connection.putheader(*header)
                connection.endheaders(start)
                response = connection.getresponse()
                assert response.status == 413 and "10,000,000" in json.load(response)["error"]
        with connect(port) as connection:  # a client disconnect logs no traceback
            connection.request("POST", "/predict", b"[", {"Content-Length": "9"})
        assert send_request(port, b" " * size)[0] == 413
        assert send_request(port, json.dumps([HOUSE]).encode().ljust(MAX_BODY_BYTES))[0] == 200


def test_serve_reports_startup_errors(nnet, train_houses, monkeypatch):
    run = train_houses("price")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = nnet("serve", run, "--port", port, status=1)
    assert f"Port {port} on 127.0.0.1 is in use" in result.stderr
    assert "--host is empty" in nnet("serve", run, "--host", "", status=2).stderr
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert ".[serve]" in nnet("serve", run, status=2).stderr


def test_serve_on_loopback_rejects_foreign_host_header(train_houses):
    allowed = ["localhost", "LOCALHOST.:1", "127.0.0.1:8000", "127.9.8.7", "[::1]", "[::1]:80"]
    foreign = ["example.test", "example.test:8000", "localhost.example.test", "192.0.2.1", "[::2]"]
    foreign += ["127.0.0.1.example.test", "localhost:80@example.test", "[::1", ""]
    routes = [("GET", "/openapi.json"), ("GET", "/health"), ("POST", "/predict")]
    with start_server(train_houses("price")) as port:
        for host in allowed + foreign:
            for method, path in routes:
                with connect(port) as connection:
                    body = b"[]" if method == "POST" else None
                    connection.request(method, path, body, {"Host": host})
                    response = connection.getresponse()
                    content = json.load(response)
                assert response.status == (200 if host in allowed else 403), (host, path)
                if host in foreign:
                    assert list(content) == ["error"] and repr(host) in content["error"]


def test_serve_returns_integer_labels_from_csv(train_houses, houses):
    houses.with_columns((pl.col("sold") == "yes").cast(int)).write_csv("houses.csv")
    with start_server(train_houses("sold")) as port, connect(port) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/predict", json.dumps([HOUSE]), headers)
        (record,) = json.load(connection.getresponse())
    assert type(record["prediction"]) is int
