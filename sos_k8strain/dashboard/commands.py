"""The cells with which the dashboard reaches a run. Others can write to a team's history, so nothing is trusted."""

import re

from sos_k8strain.backends import BACKENDS
from sos_k8strain.core import phrases
from sos_k8strain.core.errors import CellError
from sos_k8strain.history.entries import Entry

_NAME = "[a-z0-9][a-z0-9-]{0,62}"
_FORMS = {"backend": "|".join(BACKENDS), "namespace": _NAME, "context": r"[\w .:@/+,()-]{1,253}"}


def command_for(command: str, entry: Entry) -> str:
    locator = {setting: text for setting in _FORMS if (text := entry.locator.get(setting)) is not None}
    for what, text in {"name": entry.name, **locator}.items():
        if not (isinstance(text, str) and re.fullmatch(_FORMS.get(what, _NAME), text)):
            raise CellError(
                f"The history gives this run's {what} as {phrases.excerpt(repr(text))}, which the dashboard does not "
                f"pass on. Use %{command} in a notebook."
            )
    return "".join(f'%{setting}="{text}"\n' for setting, text in locator.items()) + f"%{command} {entry.name}"
