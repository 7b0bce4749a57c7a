"""Judges each command of a bash line, then runs it in a sandbox."""
