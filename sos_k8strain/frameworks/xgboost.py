"""XGBoost: the lead starts a tracker for each `CommunicatorContext`, so that it needs no arguments."""

from sos_k8strain.frameworks.framework import Framework, Seat
from sos_k8strain.frameworks.preloadable import Preloadable
from sos_k8strain.frameworks.python import PYTHON, plain_variables


def _variables(seat: Seat) -> dict[str, str]:
    return plain_variables(seat) | {
        "DMLC_TRACKER_URI": seat.lead_address,
        "DMLC_TRACKER_PORT": str(seat.peers[0].port),  # where the ranks learn each tracker's own
        "DMLC_NUM_WORKER": str(seat.world_size),
        "DMLC_TASK_ID": str(seat.rank).zfill(len(str(seat.world_size - 1))),  # the tracker sorts these as text
    }


XGBOOST = Framework(
    "xgboost",
    ("master", "worker"),
    PYTHON.image,
    _variables,
    per_run=("MASTER_PORT", "DMLC_TRACKER_PORT"),
    preloadable={"xgboost": Preloadable()},
    setup="from _k8strain.integrations import xgboost_hooks; xgboost_hooks.install()",
    packages={"xgboost": "xgboost"},
)
