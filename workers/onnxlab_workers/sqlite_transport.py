"""The embedded lab's broker: kombu's SQLAlchemy transport, polled more often."""

from kombu.transport import sqlalchemy


class Transport(sqlalchemy.Transport):
    # It cannot be set as a transport option, since those all go to create_engine.
    polling_interval = 0.1
