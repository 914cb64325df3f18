"""The mathematics of a round. NumPy only: no sockets and no clock, so it cannot tell a simulation from a process."""
