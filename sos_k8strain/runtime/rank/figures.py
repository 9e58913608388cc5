"""The matplotlib back end of ranks: `plt.show()` and the end of a cell send the open figures to the notebook."""

from __future__ import annotations

import importlib
from typing import Any

from . import displays

_OPEN_FIGURES = importlib.import_module("matplotlib._pylab_helpers").Gcf
FigureCanvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg


def show(*, block: bool | None = None, but: Any = None) -> None:
    try:
        for manager in _OPEN_FIGURES.get_all_fig_managers():
            figure = manager.canvas.figure
            if figure is not but and len(figure.get_children()) > 1:  # an empty figure has its background
                displays.show(figure, "display")
    finally:
        _OPEN_FIGURES.destroy_all()
