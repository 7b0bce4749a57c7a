"""One adapter for each coding agent, over the one engine."""
