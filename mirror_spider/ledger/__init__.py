"""SQLite's record of what is held, what is due and how sources behave. A cache of the store."""
