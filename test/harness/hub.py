"""What joins a database to an emulator."""

from .emulator import Emulator
from .session import Session

PROJECT = "shop"


def attach_hub(session: Session, emulator: Emulator) -> None:
    """Creates the extension if need be, and the server `hub` with a mapping for every role."""
    session.sql(
        """CREATE EXTENSION IF NOT EXISTS datahub_fdw;
           CREATE SERVER hub FOREIGN DATA WRAPPER datahub_fdw OPTIONS (endpoint %s, project %s);
           CREATE USER MAPPING FOR PUBLIC SERVER hub OPTIONS (access_id %s, access_key %s)""",
        emulator.endpoint, PROJECT, emulator.access_id, emulator.access_key)
