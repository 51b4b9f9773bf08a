"""Figures, in the manner of scikit-learn's displays.

Each display holds the numbers that it draws. Make one with a ``from_...`` method, which also
draws it, and draw it again on other axes with ``plot``.
"""

__all__: list[str] = []
