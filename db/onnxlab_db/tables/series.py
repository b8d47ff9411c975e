"""Each name's latencies over time, and the schedules that add to them."""
