"""Single-row requests per second through `nnet serve`, for a `balanced` model of 48 columns.

The clients run in this process, on the server's machine. Every response is checked against
`Predictor.predict`.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import nnfs_cli

NNET = [sys.executable, "-m", "nnfs_cli"]
ROWS, NUMERIC_COLUMNS, CATEGORY_COLUMNS = 5000, 40, 8
TARGET_RATE = 1000


def make_table():
    rng = np.random.default_rng(0)
    x, codes = (
        rng.normal(size=(NUMERIC_COLUMNS, ROWS)),
        rng.integers(12, size=(CATEGORY_COLUMNS, ROWS)),
    )
    y = np.sin(2 * x[0]) + x[1] * x[2] + x[3:10].sum(axis=0) / 3 + codes[0] % 3
    columns = {f"number_{index}": values.round(4) for index, values in enumerate(x)}
    columns |= {f"category_{i}": [f"level {code}" for code in row] for i, row in enumerate(codes)}
    return pl.DataFrame(columns | {"y": y + rng.normal(0, 0.3, ROWS)})


def train_model(table, run):
    with tempfile.TemporaryDirectory() as directory:
        table.write_csv(Path(directory, "table.csv"))
        config = Path(directory, "table.yaml")
        config.write_text("dataset: {path: table.csv, target: y}\npreset: balanced\n")
        subprocess.run([*NNET, "train", config, "--out", run], check=True, capture_output=True)


def encode_request(record):
    body = json.dumps([record]).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


async def run_client(port, requests, row, deadline):
    """Send `requests` on one connection. An HTTP library would use more CPU than the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    responses = []
    while (start := time.perf_counter()) < deadline:
        row = (row + 1) % len(requests)
        writer.write(requests[row])
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        responses.append((row, int(head.split()[1]), body, time.perf_counter() - start))
    writer.close()
    return responses


async def run_clients(seconds, port, requests, clients):
    deadline = time.perf_counter() + seconds
    tasks = (
        run_client(port, requests, index * ROWS // clients, deadline) for index in range(clients)
    )
    return [response for responses in await asyncio.gather(*tasks) for response in responses]


def measure_throughput(run, table, seconds):
    expected = nnfs_cli.load(run).predict(table)
    requests = [encode_request(record) for record in table.drop("y").to_dicts()]
    print(f"| Clients | Requests per second (target {TARGET_RATE:,}) | Median ms | 99th | Errors |")
    print("|---|---|---|---|---|")
    with subprocess.Popen([*NNET, "serve", run, "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline().rpartition(b":")[2])
            asyncio.run(run_clients(0.5, port, requests, 1))
            for clients in (1, 16):
                start = time.perf_counter()
                responses = asyncio.run(run_clients(seconds, port, requests, clients))
                rate = len(responses) / (time.perf_counter() - start)
                errors = sum(
                    status != 200 or abs(json.loads(body)[0]["prediction"] - expected[row]) > 1e-3
                    for row, status, body, _ in responses
                )
                median, p99 = 1000 * np.quantile(
                    [response[-1] for response in responses], [0.5, 0.99]
                )
                print(f"| {clients} | {rate:,.0f} | {median:.1f} | {p99:.1f} | {errors} |")
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--run", type=Path, help="Run directory to create or reuse.")
    options, table = parser.parse_args(), make_table()
    with tempfile.TemporaryDirectory() as directory:
        run = options.run or Path(directory, "run")
        if not run.exists():
            train_model(table, run)
        measure_throughput(run, table, options.seconds)


if __name__ == "__main__":
    main()
