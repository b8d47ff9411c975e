"""Uploaded files, and the models that are made of them."""
