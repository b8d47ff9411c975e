"""Series of a name's latencies, the steps in them, and the runs that keep them going."""
