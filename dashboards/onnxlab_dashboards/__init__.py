"""Server-rendered pages over the lab's runs."""
