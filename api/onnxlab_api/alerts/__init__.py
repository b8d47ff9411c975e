"""Alerts: when they open and close, and how word of that goes out."""
