"""Where this user's own files lie. `K8STRAIN_HOME` puts them all in one folder."""

import os
from pathlib import Path

import platformdirs


def configuration_folder() -> Path:
    return Path(os.environ.get("K8STRAIN_HOME") or platformdirs.user_config_dir("k8strain")).expanduser()


def state_folder() -> Path:
    return Path(os.environ.get("K8STRAIN_HOME") or platformdirs.user_state_dir("k8strain")).expanduser().absolute()
