"""Encrypts the keys that a database holds in clear, in the query of a connection's URL."""

import sqlite3
from contextlib import closing

import orjson
from sqlalchemy import delete, insert, select

from rules_engine.judges.hosted.url_secrets import masked
from rules_engine.store import configuration
from rules_engine.store.database import Database
from rules_engine.store.sql import Tx, is_postgres
from rules_engine.store.tables.configuration import CONNECTIONS
from rules_engine.store.vault import Vault


def seal_urls(database: Database, vault: Vault) -> None:
    """Seals such keys, and blocks meanwhile. It is no migration, because it needs the secret key."""
    with database.transaction() as tx:
        sealed = _seal(tx, vault)
    if sealed and not database.postgres:
        # The clear text stays in the file and its log until the log is copied back.
        with closing(sqlite3.connect(database.location)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _seal(tx: Tx, vault: Vault) -> bool:
    urls = (
        orjson.loads(document)["base_url"] for document in tx.scalars(select(CONNECTIONS.c.document)).all()
    )
    if all(masked(url) == url for url in urls):
        return False
    configuration.begin_change(tx)
    stored = {each.connection.id: each for each in configuration.connections(tx, vault)}
    if any(each.secret_lost for each in stored.values()):
        return False  # Under a wrong secret key, they would be lost once the right one is back.
    rows = [
        {**row, **configuration.sealed_columns(vault, stored[row["id"]].connection)}
        for row in tx.execute(select(CONNECTIONS)).mappings()
    ]
    _wipe(tx)
    tx.execute(insert(CONNECTIONS), rows)
    return True


def _wipe(tx: Tx) -> None:
    """Empties the table. SQLite also overwrites its pages, with what earlier edits left in them."""
    if is_postgres(tx):
        tx.execute(delete(CONNECTIONS))
        return
    before = tx.exec_driver_sql("PRAGMA secure_delete").scalar()
    tx.exec_driver_sql("PRAGMA secure_delete=ON").close()
    tx.execute(delete(CONNECTIONS))
    tx.exec_driver_sql(f"PRAGMA secure_delete={before}").close()
