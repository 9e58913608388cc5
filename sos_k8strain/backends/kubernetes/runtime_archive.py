"""The runtime, packed for a ConfigMap, whose keys cannot hold folders."""

import functools
import io
import zipfile

from sos_k8strain.backends.contract import RUNTIME_FOLDER
from sos_k8strain.runtime.boot import ARCHIVE


@functools.cache
def runtime_files() -> dict[str, bytes]:
    """The same source gives the same bytes. It is deflated, as some images' Pythons lack `lzma`."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(RUNTIME_FOLDER.rglob("*.py")):
            member = zipfile.ZipInfo(path.relative_to(RUNTIME_FOLDER).as_posix())
            archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return {"boot.py": (RUNTIME_FOLDER / "boot.py").read_bytes(), ARCHIVE: packed.getvalue()}
