"""Objects of every namespace, as `kubectl get` prints them: a few columns, however large each object is."""

from collections.abc import Iterator

from sos_k8strain.core.json_object import Json
from sos_k8strain.kube.api import Api

_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


class TableReader(Api):
    def rows(self, plural: str) -> Iterator[Json]:
        """`plural` is written GROUP/VERSION/PLURAL. A row has each column by its heading, and its `Namespace`."""
        headings: list[str] = []
        for page in self._pages(f"/apis/{plural}", f"list {plural}", {}, _TABLE):
            headings = headings or [column["name"] for column in page["columnDefinitions"]]
            for row in page["rows"] or ():
                yield dict(zip(headings, row["cells"], strict=False), Namespace=row["object"]["metadata"]["namespace"])
