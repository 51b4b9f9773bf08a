"""Truth: matplotlib's rules for mathematics and hidden labels, and Python's module table."""

import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

from skjm.plot._base import Display, legend, plain


def test_importing_skjm_leaves_the_slow_libraries_unloaded():
    code = (
        "import sys, skjm; assert not {'matplotlib', 'sksurv'} & set(sys.modules); "
        "skjm.plot; assert not hasattr(skjm, 'plots')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_names_stay_text():
    figure, ax = plt.subplots()
    lines = ax.plot([[0, 1], [1, 0]])
    legend(ax, dict(zip(["_hidden", r"$\nonsense$"], lines, strict=True)), title="$^$")
    ax.set_title(plain("$_$"))
    figure.canvas.draw()  # fails on any of these if it is read as mathematics
    assert ax.get_legend().get_texts()[0].get_text() == "_hidden"


def test_axes_must_match_the_panels():
    with pytest.raises(ValueError, match="must hold 2 axes, not 1"):
        Display()._panels(plt.subplots()[1], 1, 2)
    with pytest.raises(ValueError, match="the limit is 36"):
        Display()._panels(None, 7, 7)
