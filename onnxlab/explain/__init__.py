"""Why a model takes its time, and why it got slower: profiles, graph diffs, causes and advice."""
