"""One line of `k8strain doctor`'s report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A finding with a `remedy` is a failure, unless it concerns something `optional`."""

    text: str
    remedy: str = ""
    optional: bool = False

    @property
    def is_failure(self) -> bool:
        return bool(self.remedy) and not self.optional
