"""One approved line, from its first sandbox to its last sweep."""
