"""One file per command. Each imports its machinery only when run, so that --help is quick."""
