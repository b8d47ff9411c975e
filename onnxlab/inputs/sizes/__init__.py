"""Splits a scanned model into phases, such as prefill and decode, and sizes the axes for each."""
