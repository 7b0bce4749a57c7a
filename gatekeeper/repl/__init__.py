"""The REPL: a shell with the gate in view. It is a client of the project's service, like any other."""
