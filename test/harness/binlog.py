"""A topic of JSON change messages, and syncs from it."""

import json
from typing import Any

from .emulator import Emulator, Record
from .hub import PROJECT
from .messages import RowChange, sync_mode, write
from .session import Session
from .stream import Sync, set_properties


class Binlog:
    """Creates the BLOB topic `name` and the foreign table src.`name`."""

    def __init__(self, db: Session, emulator: Emulator, format_name: str = "canal", *,
                 name: str = "binlog", shards: int = 1) -> None:
        self.db, self.emulator, self.format_name = db, emulator, format_name
        self.topic, self.source = (PROJECT, name), f"src.{name}"
        emulator.create_topic(*self.topic, shards=shards)
        db.sql(f"""CREATE SCHEMA IF NOT EXISTS src;
            IMPORT FOREIGN SCHEMA {PROJECT} LIMIT TO ({name}) FROM SERVER hub INTO src""")

    def into(self, table: str, columns: str, **properties: object) -> Sync:
        self.db.sql(f"CREATE TABLE {table} ({columns})")
        properties.setdefault("sync_mode", sync_mode(self.format_name))
        set_properties(self.db, table, **properties)
        return Sync(self.db, self.source, table)

    def mirror(self, schema: str = "shop", **properties: object) -> Sync:
        self.db.sql(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        sync = Sync(self.db, self.source, f"{schema}.mirror")
        sync.call("create_mirror", sync_mode(self.format_name))
        sync.set(**properties)
        return sync

    def publish(self, *changes: RowChange, rows_per_message: int = 1, **options: Any) -> None:
        """Takes the keywords of Emulator.publish."""
        records = write(self.format_name, changes, rows_per_message=rows_per_message)
        self.emulator.publish(*self.topic, records, **options)

    def publish_raw(self, *messages: object, **options: Any) -> None:
        """Each is bytes, or a value to write as JSON."""
        self.emulator.publish(*self.topic, [
            Record([each if isinstance(each, bytes) else json.dumps(each).encode()])
            for each in messages], **options)
