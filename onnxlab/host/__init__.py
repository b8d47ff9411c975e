"""The host: its hardware, its operating system, confinement, and what disturbs a measurement."""
