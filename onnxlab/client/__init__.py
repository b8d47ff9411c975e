"""HTTP requests to a lab, as commands and workers make them."""
