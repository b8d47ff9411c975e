"""A model under load: streams, arrivals, changing shapes and long runs."""
