"""A Flask service on a database. It knows nothing of tracing: run it with opentelemetry-instrument.

Usage: shop.py LISTEN_HOST:PORT postgres|mariadb|redis|sqlite ADDRESS
ADDRESS is a libpq connection string, HOST:PORT, or the path of a socket or an SQLite file.
"""

import contextlib
import hashlib
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from flask import Flask, request

LISTEN, KIND, ADDRESS = sys.argv[1:]
app = Flask(__name__)
pool: queue.LifoQueue[Any] = queue.LifoQueue()


def connect() -> Any:
    host, _, port = ADDRESS.rpartition(":")
    if KIND == "postgres":
        import psycopg2

        return psycopg2.connect(ADDRESS)
    if KIND == "mariadb":
        import pymysql

        return pymysql.connect(host=host, port=int(port), user="root", database="shop")
    if KIND == "redis":
        import redis

        return (
            redis.Redis(host, int(port))
            if host
            else redis.Redis(unix_socket_path=ADDRESS)
        )
    import sqlite3

    return sqlite3.connect(ADDRESS, timeout=60, check_same_thread=False)


@contextlib.contextmanager
def connection() -> Iterator[Any]:
    try:
        pooled = pool.get_nowait()
    except queue.Empty:
        pooled = connect()
    yield pooled
    pool.put(pooled)


def execute(statement: str) -> str:
    with connection() as database:
        database.cursor().execute(statement)
        database.commit()
    return ""


def seconds() -> float:
    return int(request.args["ms"]) / 1000


@app.get("/setup")
def setup() -> str:
    if KIND != "redis":
        execute("CREATE TABLE IF NOT EXISTS orders (item integer)")
        execute("CREATE TABLE IF NOT EXISTS stock (amount integer)")
        execute("INSERT INTO stock VALUES (0)")
    return ""


@app.get("/order")
def order() -> str:
    if KIND != "redis":
        return execute("INSERT INTO orders VALUES (1)")
    with connection() as database:
        database.incr("orders")
    return ""


@app.get("/restock")
def restock() -> str:
    """Everybody updates one row."""
    return execute("UPDATE stock SET amount = amount + 1")


@app.get("/idle-in-server")
def idle_in_server() -> str:
    if KIND == "postgres":
        return execute(f"SELECT pg_sleep({seconds()})")
    if KIND == "mariadb":
        return execute(f"SELECT SLEEP({seconds()})")
    if KIND == "redis":
        with connection() as database:
            database.blpop("nothing", seconds())
        return ""
    return idle_in_client()


@app.get("/idle-in-client")
def idle_in_client() -> str:
    time.sleep(seconds())
    return ""


@app.get("/compute")
def compute() -> str:
    deadline = time.monotonic() + seconds()
    while time.monotonic() < deadline:
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 10_000)
    return ""


logging.getLogger("werkzeug").setLevel(logging.ERROR)
listen_host, listen_port = LISTEN.split(":")
if "SHOP_THREAD_POOL" in os.environ:
    from cheroot.wsgi import Server

    # Any of its threads takes the next request on a connection that is kept open.
    server = Server(
        (listen_host, int(listen_port)), app, 16, request_queue_size=64, timeout=600
    )
    server.keep_alive_conn_limit = None
    # The server can hang when it is interrupted, so it is left running while the SDK flushes at exit.
    serving = threading.Thread(target=server.start, daemon=True)
    serving.start()
    with contextlib.suppress(KeyboardInterrupt):
        while serving.is_alive():
            time.sleep(0.1)
else:
    app.run(listen_host, int(listen_port), threaded=True)
