"""A profile to bubblewrap arguments and a seccomp filter; run it and watch it."""
