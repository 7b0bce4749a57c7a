"""The logic behind `rules`, `trust` and `init`. Nothing here runs a command."""
