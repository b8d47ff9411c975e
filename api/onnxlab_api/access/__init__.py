"""Who may do what: tokens, browser sessions, projects, rate limits, keys and the audit log."""
