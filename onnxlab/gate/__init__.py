"""Whether a candidate passes, as a pure function of its run."""
