"""Which host may be reached, and the proxy that is the only way to it."""
