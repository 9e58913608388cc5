"""Finds the cluster and namespace that a run goes to, the way kubectl does."""

import contextlib
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import ClusterError

# The client does not validate a kubeconfig, so a malformed one can raise nearly anything.
_BAD_KUBECONFIG = (ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, KeyError, AttributeError)


class _PluginErrors(logging.Handler):
    """The client only logs a credential plugin's failure, to the root logger, and goes on with no credentials.

    All threads share one handler: removing a handler while another thread logs can make that thread skip the next.
    """

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._by_thread: dict[int, list[str]] = {}
        self._installing = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        if record.module == "kube_config":
            self._by_thread.get(threading.get_ident(), []).append(record.getMessage())

    @contextlib.contextmanager
    def of_this_thread(self) -> Iterator[list[str]]:
        with self._installing:
            messages = self._by_thread.setdefault(threading.get_ident(), [])
            logging.root.addHandler(self)
        try:
            yield messages
        finally:
            with self._installing:
                del self._by_thread[threading.get_ident()]
                if not self._by_thread:
                    logging.root.removeHandler(self)


_PLUGIN_ERRORS = _PluginErrors()
_SIGNING_IN: defaultdict[tuple[str, str | None], threading.Lock] = defaultdict(threading.Lock)
_TURN_SECONDS = 5.0  # an earlier sign-in's plugin may hang for good


@contextlib.contextmanager
def _in_turn(lock: threading.Lock) -> Iterator[None]:
    """The client shares a certificate's file before it has written it, and a refresh token works only once."""
    is_held = lock.acquire(timeout=_TURN_SECONDS)
    try:
        yield
    finally:
        if is_held:
            lock.release()


@dataclass(frozen=True)
class Target:
    server: str
    context: str | None  # None inside a pod
    namespace: str
    load: Callable[[Configuration], None] = field(compare=False)

    def sign_in(self) -> Configuration:
        """May run the kubeconfig's credential plugin, which is slow."""
        configuration = Configuration()
        try:
            with _in_turn(_SIGNING_IN[self.server, self.context]), _PLUGIN_ERRORS.of_this_thread() as reasons:
                self.load(configuration)
        except _BAD_KUBECONFIG as error:
            reasons = [str(error)]
        if reasons:
            raise ClusterError(f"Cannot sign in to {self.server}: {reasons[0]}. Check that `kubectl get pods` works.")
        if (configuration.proxy or "").startswith("socks") and not should_bypass_proxies(
            self.server, configuration.no_proxy or ""
        ):
            raise ClusterError(
                f"{self.server} is reached through a SOCKS proxy. K8sTrain needs an HTTP proxy, or none."
            )
        return configuration


def find_target(context: str | None, namespace: str | None) -> Target:
    """Reads files only, so it is quick enough for every run."""
    named = os.environ.get("KUBECONFIG")
    paths = named or os.path.expanduser("~/.kube/config")
    if any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        try:
            return _from_kubeconfig(paths, context, namespace)
        except _BAD_KUBECONFIG as error:
            # YAML's own message quotes the file, which holds credentials.
            mark = getattr(error, "problem_mark", None)
            reason = f"line {mark.line + 1} is not valid YAML" if mark else str(error)
            raise ClusterError(f"Cannot use the kubeconfig {paths}: {reason}. See `kubectl config view`.") from None
    if not named and not context and os.environ.get(incluster_config.SERVICE_HOST_ENV_NAME):
        return _from_service_account(namespace)
    raise ClusterError(
        f"There is no kubeconfig at {paths}. Put your cluster's there, or set KUBECONFIG before you start Jupyter. "
        "To run on this machine instead, write %backend=local."
    )


def _from_kubeconfig(paths: str, context: str | None, namespace: str | None) -> Target:
    merged = kube_config.KubeConfigMerger(paths)
    files = list(merged.config_files.values())
    # For kubectl the first file to name one wins; for the client, the last.
    chosen = context or next(filter(None, (file.get("current-context") for file in files)), None)
    known = [entry["name"] for file in files for entry in file.get("contexts") or []]
    if chosen not in known:
        problem = f"has no context {chosen!r}" if chosen else "names no current context"
        remedy = f"Set %context= to {phrases.listing(known, 'or')}." if known else "Add your cluster to it."
        raise ClusterError(f"The kubeconfig {paths} {problem}. {remedy}")

    def load(configuration: Configuration) -> None:
        """Reads the files again, because the user may have signed in anew."""
        kube_config.load_kube_config(paths, chosen, configuration)

    entry = merged.config["contexts"].get_with_name(chosen)["context"].value
    server = merged.config["clusters"].get_with_name(entry["cluster"])["cluster"]["server"]
    return Target(server.rstrip("/"), chosen, namespace or entry.get("namespace") or "default", load)


def _from_service_account(namespace: str | None) -> Target:
    configuration = Configuration()
    try:
        incluster_config.load_incluster_config(configuration)
        own_namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    except (ConfigException, OSError) as error:
        raise ClusterError(
            f"This pod has no kubeconfig and no usable service account: {error} "
            "Have it started with a service account that holds the k8strain Role, and with its token mounted."
        ) from None
    return Target(configuration.host, None, namespace or own_namespace, incluster_config.load_incluster_config)
