"""Finds the cluster and namespace that a run goes to, the way kubectl does."""

import logging
import logging.handlers
import os
from collections.abc import Callable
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


@dataclass(frozen=True)
class Target:
    server: str
    context: str | None  # None inside a pod
    namespace: str
    load: Callable[[Configuration], None] = field(compare=False)

    def sign_in(self) -> Configuration:
        """May run the kubeconfig's credential plugin, which is slow."""
        configuration = Configuration()
        # The client only logs a plugin's failure, and goes on with no credentials.
        complaints = logging.handlers.BufferingHandler(capacity=1000)
        complaints.setLevel(logging.ERROR)
        logging.root.addHandler(complaints)
        try:
            self.load(configuration)
            reasons = [record.getMessage() for record in complaints.buffer if record.module == "kube_config"]
        except _BAD_KUBECONFIG as error:
            reasons = [str(error)]
        finally:
            logging.root.removeHandler(complaints)
        if reasons:
            raise ClusterError(f"Cannot sign in to {self.server}: {reasons[0]}. Check that `kubectl get pods` works.")
        if (configuration.proxy or "").startswith("socks") and not should_bypass_proxies(
            self.server, configuration.no_proxy or ""
        ):
            raise ClusterError(f"The way to {self.server} is a SOCKS proxy. K8sTrain needs an HTTP proxy, or none.")
        return configuration


def find_target(context: str | None, namespace: str | None) -> Target:
    """Reads files only, so it is quick enough for every run."""
    named = os.environ.get("KUBECONFIG")
    paths = named or os.path.expanduser("~/.kube/config")
    if any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        try:
            return _from_kubeconfig(paths, context, namespace)
        except _BAD_KUBECONFIG as error:
            # YAML's own message quotes the file, which holds keys.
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
        fault = f"has no context {chosen!r}" if chosen else "names no current context"
        remedy = f"Set %context= to {phrases.listing(known, 'or')}." if known else "Add your cluster to it."
        raise ClusterError(f"The kubeconfig {paths} {fault}. {remedy}")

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
