"""Turns a run that has been found into one that this kernel can follow, and lets go of it or stops it."""

import contextlib
import dataclasses
from pathlib import Path

from sos_k8strain.backends.contract import SILENT_FATE
from sos_k8strain.frameworks.layout import ranks_of
from sos_k8strain.model.errors import CellError, Interrupted, PoolError, TransferError
from sos_k8strain.model.spec import RunSpec
from sos_k8strain.runtime.logbook import KEPT_FOLDER
from sos_k8strain.runtime.wire import frame
from sos_k8strain.session.background import awaited
from sos_k8strain.session.call import Call
from sos_k8strain.session.finding.sighting import REPLACED, Sighting
from sos_k8strain.session.pool import BRIEFEST_IDLE, NO_ANSWER, Pool
from sos_k8strain.session.run import Run
from sos_k8strain.session.transfer.homecoming import Homecoming
from sos_k8strain.session.transfer.output_place import HOME_FOLDER, OutputPlace, folder_of, place_output
from sos_k8strain.session.transfer.shipping import Shipment

_STOP_SECONDS = 60.0


def take_over(found: Sighting, cwd: Path, call: Call) -> Run:
    """Its pool is still detached, so whatever goes wrong from here leaves the pods alone."""
    record, group = found.record, found.pool.group
    if found.status == REPLACED:
        raise CellError(f"Another run has replaced {record.name} in its pods. `%logs {record.name}` shows its output.")
    # Only the user's own word lets pickles in, never a record that others can write.
    spec = dataclasses.replace(
        found.site,
        framework=record.framework,
        roles=record.roles,
        image=record.image,
        idle=record.idle,
        stay_warm=True,
        detach=False,
        retries=0,
    )
    token = awaited(call, "the pool's token", group.token)
    pool = Pool(group, record.pods)
    pool.is_detached, pool.token = True, token
    home = Homecoming(record.name, pool, cwd, _output_place(found, spec, cwd))
    run = Run(record, spec, pool, ranks_of(record.roles), Shipment(), home)
    run.folders = (Path(record.folder), Path(record.folder))
    try:
        run.take_over(found.pool.running, call)
        pool.ask_the_living(call, "the pods to answer", frame("linger", idle=record.idle))
    except BaseException:
        pool.close(call.screen)
        raise
    pool.idle = record.idle
    return run


def _output_place(found: Sighting, spec: RunSpec, cwd: Path) -> OutputPlace:
    output, shares_files = found.record.output, found.pool.group.shares_files
    if output and not output.claim and not shares_files:
        folder = folder_of(output, cwd)
        # A record from a cluster must not choose where files are written here: a colleague's may name your folder.
        name = found.record.name
        output = output if (folder / KEPT_FOLDER / name).is_dir() or folder == cwd / HOME_FOLDER / name else None
    return place_output(dataclasses.replace(spec, output=output), found.record.name, cwd, shares_files=shares_files)


def let_go(run: Run, call: Call, *, keep_warm: bool = False) -> None:
    pool = run.pool
    try:
        if not (keep_warm or run.record.stay_warm or pool.down or pool.is_anothers):
            with contextlib.suppress(PoolError, Interrupted), call.tidying():
                pool.ask_the_living(call, "the pods to answer", frame("linger", idle=BRIEFEST_IDLE))
    finally:
        run.ended = run.ended or (pool.loss() if pool.lost else "it is detached")
        pool.close(call.screen)


def stop(run: Run, call: Call) -> None:
    """The agents end themselves, so that their pods, logs and results stay."""
    pool = run.pool
    with call.wait("the ranks to stop", _STOP_SECONDS, NO_ANSWER) as wait:
        pool.send_all(frame("interrupt", cause="user"))
        while run.is_busy:
            wait.tick()
            pool.listen()
    if not run.home.salvage(call):
        raise TransferError("The ranks have stopped, but their pods are kept for the sake of output_dir.")
    run.end("%stop ended it", call)
    with call.wait("the pods to end", _STOP_SECONDS, NO_ANSWER) as wait:
        pool.idle = 0
        pool.send_all(frame("linger", idle=0))
        while len(pool.lost) < len(pool.labels):
            wait.tick()
            pool.listen()
    if any(fate.startswith(SILENT_FATE) for fate in pool.lost.values()):
        raise PoolError(f"The run may not have stopped: {pool.loss()}. %release removes its pods.")
