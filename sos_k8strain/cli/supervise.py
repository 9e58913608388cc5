"""`k8strain run` as a supervisor's pod calls it."""

from pathlib import Path

from sos_k8strain.cli.stopping import on_stop
from sos_k8strain.display.terminal import TerminalScreen
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.supervisor import supervise


def supervise_job(folder: Path, *, is_trial: bool) -> int:
    call = Call(TerminalScreen())
    on_stop(call.interrupt)
    return supervise(folder, call, is_trial=is_trial)
