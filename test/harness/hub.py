"""What joins a database to an emulator."""

from .emulator import Emulator
from .session import Session

PROJECT = "shop"


def attach_hub(session: Session, emulator: Emulator) -> None:
    """Creates the extension and the server `hub`, with a mapping for every role."""
    session.sql(
        """CREATE EXTENSION datahub_fdw;
           CREATE SERVER hub FOREIGN DATA WRAPPER datahub_fdw OPTIONS (endpoint %s, project %s);
           CREATE USER MAPPING FOR PUBLIC SERVER hub OPTIONS (access_id %s, access_key %s)""",
        emulator.endpoint, PROJECT, emulator.access_id, emulator.access_key)


def hub_variables(emulator: Emulator) -> dict[str, str]:
    """The environment from which psql scripts learn where the emulator is."""
    return {"DATAHUB_ENDPOINT": emulator.endpoint, "DATAHUB_ACCESS_ID": emulator.access_id,
            "DATAHUB_ACCESS_KEY": emulator.access_key}
