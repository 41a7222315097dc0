"""A connection in autocommit mode, with short ways to ask things of it."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg2

from .system import wait_until

Row = tuple[Any, ...]


@dataclass(frozen=True)
class Failure:
    """An error as the server reported it. `"words" in failure` searches all of its text."""

    sqlstate: str
    message: str
    detail: str
    hint: str
    context: str

    @classmethod
    def of(cls, error: psycopg2.Error) -> "Failure":
        diag = error.diag
        return cls(error.pgcode or "", diag.message_primary or str(error),
                   diag.message_detail or "", diag.message_hint or "", diag.context or "")

    def __str__(self) -> str:
        return "\n".join((self.message, self.detail, self.hint, self.context))

    def __contains__(self, words: str) -> bool:
        return words in str(self)


class Background:
    """A statement that runs on a connection of its own."""

    def __init__(self, session: "Session", query: str, parameters: Row) -> None:
        self.session = session
        self.pid = session.pid
        self._outcome: Future[list[Row]] = Future()
        threading.Thread(target=self._run, args=(query, parameters), daemon=True).start()

    def done(self) -> bool:
        return self._outcome.done()

    def cancel(self) -> None:
        self.session.connection.cancel()

    def result(self, timeout: float = 120) -> list[Row]:
        return self._outcome.result(timeout)

    def error(self, timeout: float = 120) -> Failure:
        error = self._outcome.exception(timeout)
        assert isinstance(error, psycopg2.Error), f"expected an SQL error, got {error!r}"
        return Failure.of(error)

    def _run(self, query: str, parameters: Row) -> None:
        try:
            self._outcome.set_result(self.session.rows(query, *parameters))
        except Exception as error:
            self._outcome.set_exception(error)


class Session:
    """Parameters fill `%s`. Several statements in one string run as one transaction."""

    def __init__(self, host: str, port: int, database: str, user: str) -> None:
        self.host, self.port, self.database, self.user = host, port, database, user
        self._children: list[Session] = []
        self._notices: deque[str] = deque()  # psycopg2 would trim a list to its last 50
        self.connection = self._open()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return int(self.connection.get_backend_pid())

    def sql(self, query: str, *parameters: object) -> None:
        self.rows(query, *parameters)

    def rows(self, query: str, *parameters: object) -> list[Row]:
        with self.connection.cursor() as cursor:
            cursor.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description is not None else []

    def row(self, query: str, *parameters: object) -> Row:
        rows = self.rows(query, *parameters)
        assert len(rows) == 1, f"expected one row, got {rows}"
        return rows[0]

    def value(self, query: str, *parameters: object) -> Any:
        (value,) = self.row(query, *parameters)
        return value

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.rows(query, *parameters)]

    def error(self, query: str, *parameters: object) -> Failure:
        """Runs a statement that must fail."""
        try:
            self.sql(query, *parameters)
        except psycopg2.Error as error:
            return Failure.of(error)
        raise AssertionError(f"no error from: {query}")

    def notices(self, query: str, *parameters: object) -> list[str]:
        """Runs a statement and returns its notices and warnings, as psql would print them."""
        self._notices.clear()
        self.sql(query, *parameters)
        return list(self._notices)

    def wait_for(self, query: str, expected: object = True, timeout: float = 60) -> None:
        """Polls until the query gives one value equal to `expected`, or rows equal to a list."""
        wanted = expected if isinstance(expected, list) else [(expected,)]
        try:
            wait_until(lambda: self.rows(query) == wanted, timeout)
        except TimeoutError:
            raise TimeoutError(f"{query} still gives {self.rows(query)}, not {wanted}") from None

    def connect(self, user: str | None = None) -> "Session":
        """Another connection to the same database, closed along with this one."""
        self._children.append(Session(self.host, self.port, self.database, user or self.user))
        return self._children[-1]

    def background(self, query: str, *parameters: object) -> Background:
        return Background(self.connect(), query, parameters)

    @contextmanager
    def as_role(self, role: str) -> Iterator["Session"]:
        self.sql(f'SET SESSION AUTHORIZATION "{role}"')
        try:
            yield self
        finally:
            self.sql("RESET SESSION AUTHORIZATION")

    def reconnect(self) -> None:
        """For after a restart."""
        self.connection.close()
        self.connection = self._open()

    def reset(self) -> None:
        """Closes the other connections, and ends this one's transaction, role and settings."""
        self._close_children()
        self.sql("ROLLBACK")
        self.sql("DISCARD ALL")

    def close(self) -> None:
        self._close_children()
        if self._is_busy():
            self.connection.cancel()  # closing would wait for the statement
        self.connection.close()

    def _close_children(self) -> None:
        while self._children:
            self._children.pop().close()

    def _is_busy(self) -> bool:
        return (not self.connection.closed and self.connection.get_transaction_status()
                == psycopg2.extensions.TRANSACTION_STATUS_ACTIVE)

    def _open(self) -> Any:
        connection: Any = psycopg2.connect(host=self.host, port=self.port, dbname=self.database,
                                           user=self.user, client_encoding="UTF8")
        connection.autocommit = True
        connection.notices = self._notices
        return connection
