"""What monitoring systems read from a lab.

- `routes`: `/healthz`, `/metrics` and `/ca.pem`.
- `health`: whether the database and the broker answer.
- `metrics`: the gauges for Prometheus.
- `latencies`: keeps the latest latencies for those gauges.
"""
