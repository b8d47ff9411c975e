"""Alerts, the channels that they go out through, and the outbox."""
