"""Objects of every namespace, as `kubectl get` prints them: a few columns, however large each object is."""

from collections.abc import Iterator

from sos_k8strain.kube.api import Api, Json

_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"
_PAGE = 500


class Overview(Api):
    def rows(self, plural: str) -> Iterator[Json]:
        """`plural` is written GROUP/VERSION/PLURAL. A row has each column by its heading, and its `Namespace`."""
        query = {"limit": str(_PAGE)}
        headings: list[str] = []
        while True:
            page = self._request("GET", f"/apis/{plural}", f"list {plural}", query, accept=_TABLE)
            headings = headings or [column["name"] for column in page["columnDefinitions"]]
            for row in page["rows"] or ():
                yield dict(zip(headings, row["cells"], strict=False), Namespace=row["object"]["metadata"]["namespace"])
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more
