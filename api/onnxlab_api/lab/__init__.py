"""The lab's rules, free of HTTP."""
