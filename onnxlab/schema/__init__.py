"""Everything that is sent or stored: specs, results, runs and the other documents."""
