# The CPU backend.
