"""The two ways in which scoring ends early, by whose doing it is."""


class Fault(Exception):
    """The task or the machine is broken, so the work gets no score."""


class OverLimit(Exception):
    """The work is too large to compare, and scores 0."""
