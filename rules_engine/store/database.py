"""The database: opening it, and running transactions off the event loop."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from filelock import FileLock, Timeout
from sqlalchemy import URL, Engine, create_engine, event, exc, make_url

from rules_engine.errors import Invalid, Unavailable
from rules_engine.store.schema import migrate
from rules_engine.store.sql import AFTER_COMMIT, Tx

_P = ParamSpec("_P")
_T = TypeVar("_T")

_READERS = 4
_POSTGRES_WRITERS = 4
#: A span's index entry lands on a random page: keep 16 MB of those, and copy them out of the log less often.
_WRITER_PRAGMAS = ("cache_size=-16000", "wal_autocheckpoint=6000", "temp_store=MEMORY")
_DEADLOCK = "40P01"
_DEADLOCK_TRIES = 5
#: Unless the URL says otherwise. Without them, a host that has vanished is awaited for many minutes.
_POSTGRES_DEFAULTS = {
    "application_name": "spanjudge",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "tcp_user_timeout": "20000",
}


def is_postgres_url(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def postgres_arguments(location: str) -> dict[str, Any]:
    """The URL as the driver's keywords. No message may quote it, since it holds a password."""
    remedy = "Write postgresql://user:password@host:5432/name, with %40 for @ and %3F for ? in a password."
    try:
        url = make_url(location)
    except (ValueError, exc.ArgumentError):
        raise Invalid("database", "is not a valid URL", remedy) from None
    credentials = location.rpartition("@")[0]
    if "@" in credentials or "?" in credentials:  # Part of the password would be taken for the host.
        raise Invalid("database", "the URL is ambiguous", remedy)
    return (
        _POSTGRES_DEFAULTS | url.translate_connect_args(username="user", database="dbname") | dict(url.query)
    )


class Database:
    """A migrated SQLite file, which this process then owns, or a PostgreSQL database."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.postgres = is_postgres_url(location)
        self._lock = None if self.postgres else _own(location)
        if self.postgres:
            self._engine = _postgres_engine(location)
            # A read sees one moment of the database, as it does on SQLite.
            self._snapshots: Engine = self._engine.execution_options(isolation_level="REPEATABLE READ")
        else:  # Writes keep to one connection, because SQLite empties the others' caches at each.
            self._engine = _sqlite_engine(location, 1, _WRITER_PRAGMAS)
            self._snapshots = _sqlite_engine(location, _READERS + 2)
        self._writers = ThreadPoolExecutor(_POSTGRES_WRITERS if self.postgres else 1, "write")
        self._readers = ThreadPoolExecutor(_READERS, "read")
        try:
            with self.transaction() as tx:
                migrate(tx)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._writers.shutdown()
        self._readers.shutdown(cancel_futures=True)
        self._snapshots.dispose()
        self._engine.dispose()
        if self._lock:
            self._lock.release()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Tx]:
        """Blocks. A fault of the database comes out as `Unavailable`."""
        try:
            with (self._engine if write else self._snapshots).connect() as tx, tx.begin():
                if not self.postgres:
                    tx.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield tx
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"The database is not available: {cause}") from error

    async def write(self, work: Callable[Concatenate[Tx, _P], _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Returns once the transaction is on disk. `work` is run again after a deadlock."""
        loop = asyncio.get_running_loop()

        def attempt() -> _T:
            callbacks: list[Callable[[], object]]
            with self.transaction() as tx:
                callbacks = tx.info[AFTER_COMMIT] = []
                result = work(tx, *args, **kwargs)
            for callback in callbacks:
                loop.call_soon_threadsafe(callback)
            return result

        for _ in range(_DEADLOCK_TRIES - 1):
            try:
                return await loop.run_in_executor(self._writers, attempt)
            except Unavailable as error:
                if getattr(getattr(error.__cause__, "orig", None), "sqlstate", None) != _DEADLOCK:
                    raise
        return await loop.run_in_executor(self._writers, attempt)

    async def read(self, work: Callable[Concatenate[Tx, _P], _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._readers, lambda: self._read(work, *args, **kwargs))

    async def peek(self, work: Callable[Concatenate[Tx, _P], _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """A short read by index. SQLite's stays on the event loop: a thread queues for the GIL every row."""
        if self.postgres:
            return await self.read(work, *args, **kwargs)
        return self._read(work, *args, **kwargs)

    def _read(self, work: Callable[Concatenate[Tx, _P], _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        with self.transaction(write=False) as tx:
            return work(tx, *args, **kwargs)


def _own(location: str) -> FileLock:
    remedy = "Give the path of a SQLite file, or a postgresql:// URL."
    if "://" in location:
        raise Invalid("database", f"{location.partition('://')[0]}:// is not supported", remedy)
    if location == ":memory:" or Path(location).is_dir():
        raise Invalid("database", f"{location!r} is not a file", remedy)
    lock = FileLock(f"{Path(location).resolve()}.lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        remedy = "Stop that one, name another file, or run several servers on PostgreSQL."
        raise Invalid(
            "database", f"{location} is already in use by another spanjudge process", remedy
        ) from None
    except OSError as error:
        raise Invalid("database", f"{location} cannot be opened: {error.strerror}", remedy) from None
    return lock


def _sqlite_engine(path: str, connections: int, pragmas: tuple[str, ...] = ()) -> Engine:
    # With no isolation level the driver opens no transaction by itself, so `transaction` can choose the kind.
    engine = create_engine(
        URL.create("sqlite", database=path),
        connect_args={"isolation_level": None},
        pool_size=connections,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "journal_size_limit=67108864", *pragmas):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(location: str) -> Engine:
    try:
        return create_engine(
            "postgresql+psycopg://",
            connect_args=postgres_arguments(location),
            pool_size=_READERS + _POSTGRES_WRITERS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ModuleNotFoundError:
        raise Invalid(
            "database", "PostgreSQL needs a driver", "Install spanjudge with its postgres extra."
        ) from None
