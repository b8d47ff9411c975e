"""Turns documents into what a page shows. These are pure functions, with no lab and no request."""
