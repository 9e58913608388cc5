"""`k8strain dashboard`."""

import importlib.util
import threading

from sos_k8strain.cli.stopping import on_stop
from sos_k8strain.core import phrases
from sos_k8strain.core.errors import CellError


def show_dashboard(port: int | None, url: str | None) -> None:
    if missing := [name for name in ("flask", "plotly", "waitress") if not importlib.util.find_spec(name)]:
        raise CellError(f"The dashboard needs {phrases.listing(missing)}. Run `pip install 'sos-k8strain[dashboard]'`.")
    from sos_k8strain.dashboard.server import serving

    is_over = threading.Event()
    on_stop(is_over.set)
    with serving(port, url) as addresses:
        print(*(f"Open {address}" for address in addresses), "Ctrl-C ends the dashboard.", sep="\n", flush=True)
        while not is_over.wait(0.5):  # a signal that another thread takes does not end a wait
            pass
