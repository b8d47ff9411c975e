"""The pages' routes and what they share. Each gathers its data, and hands that to the panels."""
