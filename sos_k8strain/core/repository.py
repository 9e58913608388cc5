"""The name of a repository on the Hugging Face hub, as it follows `hf://`."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

_PREFIX = re.compile(r"(?:(?:huggingface|hf)\.co(?:/|$))?(?:(model|dataset|space|bucket)s(?:/|$))?")
_SPELLING = re.compile(r"([^/@]+(?:/[^/@]+)?)(?:@(refs/(?:pr|convert)/[^/]+|[^/]*))?(?:/(.*))?", re.DOTALL)
_NAME = re.compile(r"(?!.*(?:--|\.\.))(?:\w(?:[-\w.]*\w)?(?:/|\Z)){1,2}", re.ASCII)


class RepositoryName(NamedTuple):
    kind: str  # model or dataset
    name: str
    revision: str | None

    @classmethod
    def split(cls, text: str) -> tuple["RepositoryName", str]:
        """The name, and the path that follows it. Raises ValueError with a clause that says what is wrong."""
        prefix = _PREFIX.match(text := re.sub("/+", "/", text).lstrip("/"))
        assert prefix
        if (kind := prefix[1] or "model") not in ("model", "dataset"):
            raise ValueError("only the hub's models and datasets can be read")
        match = _SPELLING.fullmatch(text, prefix.end())
        if not match or not _NAME.fullmatch(match[1]) or _PREFIX.sub("", match[1], count=1) != match[1]:
            raise ValueError("hf:// must be followed by a repository, as in hf://org/model or hf://datasets/org/name")
        revision = match[2] and unquote(match[2])
        if revision is not None and not all(re.fullmatch(r"[^\s.\0][^\s\0]*", each) for each in revision.split("/")):
            raise ValueError("@ must be followed by a branch, a tag or a commit")
        return cls(kind, match[1], revision), match[3] or ""

    @property
    def cache_name(self) -> str:
        """Of its folder in huggingface_hub's cache."""
        return f"{self.kind}s--{self.name.replace('/', '--')}"

    def uri_of(self, path: str) -> str:
        """After a name with no owner, only a revision shows where the path begins."""
        return f"hf://{self}{'@main' * (not self.revision and '/' not in self.name)}/{path}"

    def is_named_in(self, text: str) -> bool:
        """The hub ignores case."""
        return bool(re.search(rf"(?<![-\w.]){re.escape(self.name)}(?!\.?[-\w])", text, re.IGNORECASE))

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{'datasets/' * (self.kind == 'dataset')}{self.name}{revision}"
