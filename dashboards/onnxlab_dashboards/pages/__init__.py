"""The routes: each gathers what its page shows, and hands it to the panels."""
