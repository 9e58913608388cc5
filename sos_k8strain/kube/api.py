"""Requests to the API server, as plain JSON: the client's model classes take a second to load."""

import contextlib
import io
import json
import re
import threading
import time
from collections.abc import Iterator
from decimal import Decimal
from urllib.parse import urlencode

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.utils.quantity import parse_quantity

from sos_k8strain.core import phrases
from sos_k8strain.core.debug_log import debug, timed
from sos_k8strain.core.errors import ClusterError
from sos_k8strain.core.json_object import Json
from sos_k8strain.kube.target import Target

CONNECT_SECONDS = 10.0
_TIMEOUT = urllib3.Timeout(connect=CONNECT_SECONDS, read=35)  # an admission webhook may take 30 s
_STALE_SECONDS = 30.0  # load balancers drop an idle connection silently, and a POST is not safe to send twice
_PAUSES = (0.5, 1.0, 2.0)  # before each new try after a conflict, or at a request that came too early
_MAX_RETRY_AFTER = 4.0
_TRANSIENT = frozenset((429, *range(500, 600)))
_PAGE = 500
_SIGN_IN_PAUSE = 10.0  # a credential plugin that fails may open a browser each time
# The API server has no code for these, so its own text is matched, here and nowhere else.
_NO_SUCH_KIND = "404 page not found"
_RBAC_DENIAL = re.compile(r'User ".*" cannot ')
# A pod's log, and a TrainJob whose runtime its webhook has not seen yet.
_TOO_EARLY = ("waiting to start", "trainingRuntime must be created before")
_JSON, _TEXT = "application/json", "*/*"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_GROUPS = {
    **dict.fromkeys(("jobs", "cronjobs"), "apis/batch/v1"),
    **dict.fromkeys(("datasets", "alluxioruntimes", "dataloads"), "apis/data.fluid.io/v1alpha1"),
}
_REMEDIES = {
    401: "Sign in to the cluster again, and check that `kubectl get pods` works.",
    403: "`k8strain doctor` lists the permissions that you lack; a quota or policy is for the cluster's administrator.",
    404: "Check %namespace= and %context=.",
    **dict.fromkeys((400, 422), "Correct the header or the configuration's podTemplate; %manifest shows what is sent."),
}


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Capped, since callers have deadlines of their own. A malformed one counts as none."""
        with contextlib.suppress(urllib3.exceptions.InvalidHeader):
            return min(super().parse_retry_after(retry_after), _MAX_RETRY_AFTER)
        return 0

    def get_backoff_time(self) -> float:
        """urllib3 would make the first repeat at once."""
        return float(self.backoff_factor * 2 ** (len(self.history) - 1))


# Only an answer of 429 or 5xx is retried, never a request that got none. That is safe for a POST too: every object
# is created under a fixed name, so a repeat cannot make a second one.
_RETRY = _Retry(
    total=3,
    connect=False,
    read=False,
    other=0,
    allowed_methods=None,
    status_forcelist=_TRANSIENT,
    backoff_factor=0.5,
    raise_on_status=False,
)


class ApiError(ClusterError):
    """`status` is None where no answer came. `server_message` is the API server's own text, if it gave one."""

    def __init__(self, message: str, status: int | None, server_message: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.server_message = server_message

    @property
    def name(self) -> str:
        return ClusterError.__name__

    @property
    def is_unknown_kind(self) -> bool:
        """Whether the cluster lacks the definition of what was asked for."""
        return self.status == 404 and self.server_message == _NO_SUCH_KIND

    @property
    def lacks_permission(self) -> bool:
        """Whether RBAC denied it, rather than a quota or an admission policy."""
        return self.status == 403 and bool(_RBAC_DENIAL.search(self.server_message))

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status in _TRANSIENT


class Api:
    """One namespace of one cluster. Threads may share it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._lock = threading.Lock()
        self._session: tuple[Configuration, urllib3.PoolManager] | None = None
        self._used_at = 0.0
        self._failed_sign_in: tuple[float, str] | None = None

    def credentials(self) -> tuple[Configuration, urllib3.PoolManager, dict[str, str]]:
        """Signs in on first use, and renews an expired token."""
        with self._lock:
            if self._session is None:
                configuration = self._sign_in()
                self._session = configuration, RESTClientObject(configuration).pool_manager
            token = self._session[0].get_api_key_with_prefix("BearerToken", alias="authorization")
            return *self._session, {"Authorization": token.strip()} if token else {}

    def disconnect(self) -> None:
        """A later request connects anew."""
        if session := self._session:
            session[1].clear()

    def path(self, plural: str, *rest: str) -> str:
        """A custom resource's `plural` is written GROUP/VERSION/PLURAL."""
        version, _, plural = plural.rpartition("/")
        root = f"apis/{version}" if version else _GROUPS.get(plural, "api/v1")
        return "/".join(["", root, "namespaces", self.target.namespace, plural, *rest])

    def create(self, manifest: Json, *, dry_run: bool = False) -> Json:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        action = f"create the {manifest['kind']} {manifest['metadata']['name']}"
        return self._request("POST", self.path(plural_of(manifest)), action, query, manifest)

    def patch(self, plural: str, name: str, changes: Json) -> Json:
        return self._request("PATCH", self.path(plural, name), f"change {plural}/{name}", {}, changes)

    def delete(self, plural: str, name: str) -> None:
        """Deletes all that the object owns, too. An object that has gone already is no error."""
        try:
            query = {"propagationPolicy": "Background"}
            self._request("DELETE", self.path(plural, name), f"delete {plural}/{name}", query)
        except ApiError as error:
            if error.status != 404:
                raise

    def find(self, plural: str, **selectors: str) -> list[Json]:
        return list(self._request("GET", self.path(plural), f"list {plural}", selectors)["items"])

    def find_metadata(self, plural: str, **selectors: str) -> list[Json]:
        answer = self._request("GET", self.path(plural), f"list {plural}", selectors, accept=_METADATA_ONLY)
        return [item["metadata"] for item in answer["items"] or ()]

    def get(self, plural: str, name: str) -> Json:
        return self._request("GET", self.path(plural, name), f"get {plural}/{name}", {})

    def log(self, pod: str, container: str, tail: int | None) -> Iterator[str]:
        """Each line with its time. Empty if the node no longer has it."""
        query = {"container": container, "timestamps": "true"} | ({"tailLines": str(tail)} if tail else {})
        try:
            answer = self._request("GET", self.path("pods", pod, "log"), f"read {pod}'s log", query, accept=_TEXT)
        except ApiError as error:
            if error.status not in (400, 404):
                raise
            return
        # In place of a log that was removed comes a sentence, with no time.
        yield from (line for line in io.StringIO(answer["text"], newline="\n") if line[:1].isdigit())

    def served(self, api_version: str) -> set[str] | None:
        """The plurals of GROUP/VERSION, or none for a bare GROUP. None if the cluster does not have that."""
        try:
            answer = self._request("GET", f"/apis/{api_version}", f"say whether it has {api_version}", {})
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        return {each["name"] for each in answer.get("resources", ())}

    def allows(self, verb: str, group: str, resource: str) -> bool:
        resource, _, subresource = resource.partition("/")
        wanted = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": wanted | {"namespace": self.target.namespace}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(self._request("POST", path, "say what you may do", {}, review)["status"]["allowed"])

    def _pages(self, path: str, action: str, query: dict[str, str], accept: str = _JSON) -> Iterator[Json]:
        query = query | {"limit": str(_PAGE)}
        while True:
            yield (page := self._request("GET", path, action, query, accept=accept))
            if not (cursor := page["metadata"].get("continue")):
                return
            query["continue"] = cursor

    def _sign_in(self) -> Configuration:
        if self._failed_sign_in and time.monotonic() < self._failed_sign_in[0] + _SIGN_IN_PAUSE:
            raise ClusterError(self._failed_sign_in[1])
        try:
            with timed("kubernetes sign-in"):
                return self.target.sign_in()
        except ClusterError as error:
            self._failed_sign_in = time.monotonic(), str(error)
            raise

    def _request(
        self, method: str, path: str, action: str, query: dict[str, str], body: Json | None = None, accept: str = _JSON
    ) -> Json:
        status, answer = self._send(method, path, query, body, accept)
        if status == 401:
            with self._lock:
                self._session = None
            status, answer = self._send(method, path, query, body, accept)
        for pause in _PAUSES:
            message = str(answer.get("message"))
            is_too_early = answer.get("reason") == "Conflict" or any(sign in message for sign in _TOO_EARLY)
            if status in _TRANSIENT or not is_too_early:
                break
            time.sleep(pause)
            status, answer = self._send(method, path, query, body, accept)
        if status >= 300:
            remedy = _REMEDIES.get(status, "Try again soon.")
            reason = phrases.excerpt(str(answer.get("message", status)), 1000).rstrip(".")
            raise ApiError(f"The cluster refused to {action}: {reason}. {remedy}", status, reason)
        return answer

    def _send(self, method: str, path: str, query: dict[str, str], body: Json | None, accept: str) -> tuple[int, Json]:
        _, connections, headers = self.credentials()
        headers["Accept"] = accept
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if time.time() - self._used_at > _STALE_SECONDS:
            connections.clear()
        self._used_at = time.time()  # the wall clock, which goes on while a laptop sleeps
        server = self.target.server
        url, data = f"{server}{path}?{urlencode(query)}", None if body is None else json.dumps(body)
        began = time.monotonic()
        try:
            response = connections.request(
                method, url, body=data, headers=headers, timeout=_TIMEOUT, retries=_RETRY, redirect=False
            )
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            cause = _root_cause(error)
            debug("kubernetes %s %s: %s after %.3f s", method, path, type(cause).__name__, time.monotonic() - began)
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(cause)
            remedy = "Get the cluster's kubeconfig anew, and check" if untrusted else "Check your network or VPN, and"
            message = f"Cannot reach the cluster at {server}: {cause}. {remedy} that `kubectl get pods` works."
            raise ApiError(message, None) from None
        debug("kubernetes %s %s: %d after %.3f s", method, path, response.status, time.monotonic() - began)
        if accept == _TEXT and response.status == 200:
            return response.status, {"text": response.data.decode(errors="replace")}
        with contextlib.suppress(ValueError):
            if isinstance(answer := json.loads(response.data), dict):
                return response.status, answer
        said = phrases.excerpt(" ".join(response.data.decode(errors="replace").split()), 200)
        if response.status in _TRANSIENT or said == _NO_SUCH_KIND:
            return response.status, {"message": said}
        remedy = "Check the kubeconfig's server, and any proxy on the way."
        raise ApiError(f"{server} answered {response.status} ({said}), not JSON. {remedy}", response.status)


def plural_of(manifest: Json) -> str:
    version, plural = manifest["apiVersion"], f"{manifest['kind'].lower()}s"
    return f"{version}/{plural}" if "/" in version else plural


def quantity(text: str) -> Decimal:
    return Decimal(parse_quantity(text))


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error
