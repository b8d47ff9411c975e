"""Finds out from git and the CI system which commit a model was built from."""
