"""The Celery worker: joins a lab, claims jobs over HTTP and measures them."""
