"""Finds the runs that kept their logs in an `%output`."""

import tempfile
from pathlib import Path, PurePosixPath

from sos_k8strain.backends import load_backend
from sos_k8strain.backends.contract import FoundPool
from sos_k8strain.backends.local.saved_logs import saved_pools
from sos_k8strain.core.errors import PoolError, TransferError
from sos_k8strain.core.names import unique_name
from sos_k8strain.core.spec import OUTPUT_MOUNT, Output, RunSpec
from sos_k8strain.runtime.protocol.paths import KEPT_FOLDER
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.datasets.store_context import StoreContext
from sos_k8strain.session.datasets.stored_output import copy_saved_logs
from sos_k8strain.session.pool.holder import PoolHolder
from sos_k8strain.session.pool.utility_pod import utility_pod
from sos_k8strain.session.transfer.output_place import folder_of
from sos_k8strain.session.transfer.retrieval import Retriever, StillWritten
from sos_k8strain.session.transfer.scanning import SIZE_LIMIT

_READER_SECONDS = 60.0


def pools_in(output: Output, run: str | None, site: RunSpec, cwd: Path, stores: StoreContext) -> list[FoundPool]:
    if not output.claim and not output.is_in_a_store:
        return saved_pools(folder_of(output, cwd) / KEPT_FOLDER, str(output))
    if output.claim and site.backend == "local":
        return []
    copy = tempfile.TemporaryDirectory(prefix="k8strain-logs-")
    if output.claim:
        _copy_from_claim(output, run or "", site, Path(copy.name), stores.call)
    else:
        copy_saved_logs(output, run or "", Path(copy.name), stores)
    return saved_pools(Path(copy.name), str(output), anchor=copy)


def _copy_from_claim(output: Output, part: str, site: RunSpec, folder: Path, call: Call) -> None:
    """Only a pod can read a claim, so a small one is started for a moment."""
    spec = utility_pod(site, cpu="100m", memory="128Mi", seconds=_READER_SECONDS, output=output)
    holder = PoolHolder(lambda *_: None)
    try:
        group = load_backend(spec.backend).locate(spec, unique_name("k8strain"))
        pool, _, _ = holder.ready(group, spec, call, lambda _: None)
        remote = PurePosixPath(OUTPUT_MOUNT, output.path, KEPT_FOLDER, part)
        retriever, local = Retriever(pool), folder / part
        retriever.update(
            local, retriever.files_at(pool.labels[0], remote, local, call, SIZE_LIMIT), (), SIZE_LIMIT, call
        )
    except StillWritten:
        pass  # the logs of a run that goes on, which its pods serve
    except PoolError as error:
        raise PoolError(f"No pod could be started to read {output}: {error}") from None
    except TransferError as error:
        raise TransferError(f"The logs in {output} cannot be copied here: {error}. Name one run.") from None
    finally:
        holder.close()
