"""The cells and sentences about one result or comparison, which several reports share."""
