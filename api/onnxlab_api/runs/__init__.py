"""A run from its submission to its end: the queue, attempts and leases."""
