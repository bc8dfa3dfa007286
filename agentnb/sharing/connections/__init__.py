"""Shares database connections: those of DuckDB and SQLite as a copy, and a server's as a read-only tool."""

from collections.abc import Mapping
from typing import Any

from agentnb.sandbox.worker.connections import DRIVERS, driver_arguments, sqlalchemy_url
from agentnb.sharing.connections.drivers import dialect_of
from agentnb.sharing.offer import Offer


def offer_connection(name: str, value: object) -> Offer | None:
    """Offer a connection or an engine. None for any other value."""
    if not (dialect := dialect_of(value)):
        return None
    from agentnb.sharing.connections import copies, servers

    return copies.offer(name, value) if dialect in copies.SOURCES else servers.offer(name, value)


def loading_code(share: Mapping[str, Any], file: str, read_only: bool = False) -> str:
    """Write the code that opens a connection's share from `file`, and needs no agentnb."""
    name, engine = share["name"], share["engine"]
    target, options = driver_arguments(engine, file, read_only)
    if share["interface"] == "native":
        driver = DRIVERS[engine]
        arguments = ", ".join([repr(target), *(f"{option}={value!r}" for option, value in options.items())])
        setup = [f"{name}.execute({statement!r})" for statement in share["setup"]]
        return "\n".join([f"import {driver}", f"{name} = {driver}.connect({arguments})", *setup])
    url, more = sqlalchemy_url(engine, target, options), f", connect_args={options!r}" if options else ""
    lines = ["import sqlalchemy", f"{name} = sqlalchemy.create_engine({url!r}{more})"]
    lines += [
        f"sqlalchemy.event.listen({name}, 'connect', lambda driver, _: driver.execute({statement!r}))"
        for statement in share["setup"]
    ]
    return "\n".join([*lines, f"{name} = {name}.connect()"] if share["interface"] == "connection" else lines)
