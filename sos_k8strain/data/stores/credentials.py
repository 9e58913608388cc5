"""Finds an object store's credentials. No client is left to look, as it would ask a cloud's metadata address."""

import configparser
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sos_k8strain.core import phrases
from sos_k8strain.core.dataset import Mount
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.work import Work

# By spelling: in lower case, with nothing but letters and digits.
KEY_IDS = ("awsaccesskeyid", "accesskeyid", "accesskey")
SECRET_KEYS = ("awssecretaccesskey", "secretaccesskey", "secretkey")
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_OTHER_WAYS = "or name a Secret with --secret. For a public one, add --anonymous"


@dataclass(frozen=True)
class Access:
    endpoint: str | None
    region: str | None = None
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)  # S3's `id`, `secret` and perhaps `token`
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for obstore
    can_sign: bool = True


def find_access(mount: Mount, work: Work) -> Access:
    secret = work.cluster.secret(mount.secret) if mount.secret else None
    access = {"s3": _for_s3, "gs": _for_google, "az": _for_azure}[mount.location.scheme](mount, secret)
    if mount.anonymous:
        account = {key: value for key, value in access.config.items() if key == "account_name"}
        return Access(access.endpoint, access.region, config={**account, "skip_signature": True})
    return access


def spelled(values: Mapping[str, str], *spellings: str) -> str | None:
    """The name in `values` of the first that it has."""
    by_spelling = {re.sub("[^a-z0-9]", "", name.lower()): name for name, value in values.items() if value.strip()}
    return next((by_spelling[each] for each in spellings if each in by_spelling), None)


def _value(values: Mapping[str, str], *spellings: str) -> str | None:
    name = spelled(values, *spellings)
    return values[name].strip() if name else None


def _for_s3(mount: Mount, secret: Mapping[str, str] | None) -> Access:
    environ = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    profile = _aws_profile(mount.profile or environ.get("AWS_PROFILE") or "default")
    sources = [secret] if secret is not None else [profile] if mount.profile else [environ, profile]

    def setting(*spellings: str) -> str | None:
        return next(filter(None, (_value(each, *spellings) for each in (*sources, environ))), None)

    endpoint = mount.endpoint or setting("awsendpointurls3", "awsendpointurl", "awsendpoint", "endpointurl", "endpoint")
    endpoint = endpoint and (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")
    region = mount.region or (setting("awsregion", "awsdefaultregion", "region") if endpoint else None)
    for values in sources:
        if (key_id := _value(values, *KEY_IDS)) and (key := _value(values, *SECRET_KEYS)):
            token = _value(values, "awssessiontoken", "sessiontoken") or ""
            return Access(endpoint, region, {"id": key_id, "secret": key, "token": token})
    if mount.anonymous or (sources[0] is environ and any(map(environ.get, _ROLE_VARIABLES))):
        return Access(endpoint, region)
    if secret is not None:
        raise _lacking(mount, secret, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    raise StoreError(
        "there are no credentials" + f" in the profile {mount.profile}" * bool(mount.profile),
        f"Put them in ~/.aws/credentials, or in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, {_OTHER_WAYS}",
    )


def _aws_profile(name: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for variable, default in (("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")):
        path = os.path.expanduser(os.environ.get(variable) or f"~/.aws/{default}")
        file = configparser.RawConfigParser(strict=False)
        try:
            file.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError):  # whose message would quote a secret
            raise StoreError(f"{path} cannot be read", "Give it a [default] line, and NAME = VALUE below") from None
        for section in filter(file.has_section, (f"profile {name}", name)):
            found |= file[section]
    return found


def _for_google(mount: Mount, secret: Mapping[str, str] | None) -> Access:
    if mount.anonymous:
        return Access(mount.endpoint)
    if secret is not None:
        if not (key := next((value for value in secret.values() if '"private_key"' in value), None)):
            raise _lacking(mount, secret, "a service account's JSON key")
        return Access(mount.endpoint, config={"service_account_key": key})
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or os.environ.get("GOOGLE_SERVICE_ACCOUNT")
    path = Path(named or "~/.config/gcloud/application_default_credentials.json").expanduser()
    if not path.exists():
        advice = f"Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, {_OTHER_WAYS}"
        raise StoreError(f"there are no credentials at {path}", advice)
    if "private_key" in json.loads(key := path.read_text(encoding="utf-8-sig")):
        return Access(mount.endpoint, config={"service_account_key": key})
    return Access(mount.endpoint, config={"application_credentials": str(path)}, can_sign=False)


def _for_azure(mount: Mount, secret: Mapping[str, str] | None) -> Access:
    values = (
        {name: value for name, value in os.environ.items() if name.startswith("AZURE_")} if secret is None else secret
    )
    connection = _value(values, "azurestorageconnectionstring", "connectionstring") or ""
    values = {**dict(part.split("=", 1) for part in connection.split(";") if "=" in part), **values}
    account = mount.location.host.partition("@")[2] or _value(
        values, "azurestorageaccountname", "azurestorageaccount", "accountname"
    )
    endpoint = mount.endpoint or _value(values, "azurestorageendpoint", "blobendpoint")
    ways: list[dict[str, Any]] = [
        {"account_key": _value(values, "azurestorageaccountkey", "azurestoragekey", "accountkey")},
        {"sas_key": _value(values, "azurestoragesastoken", "azurestoragesaskey", "sharedaccesssignature")},
        {name: _value(values, f"azure{name.replace('_', '')}") for name in ("client_id", "client_secret", "tenant_id")},
    ]
    way = next((each for each in ways if all(each.values())), {})
    if not way and not mount.anonymous:
        if secret is not None:
            raise _lacking(mount, secret, "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_CONNECTION_STRING")
        advice = f"Set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_CONNECTION_STRING, {_OTHER_WAYS}"
        raise StoreError("there are no credentials", advice)
    if not account:
        raise StoreError("no account is named", "Write az://CONTAINER@ACCOUNT/path, or set AZURE_STORAGE_ACCOUNT_NAME")
    return Access(
        endpoint and endpoint.rstrip("/"), config={"account_name": account, **way}, can_sign="account_key" in way
    )


def _lacking(mount: Mount, secret: Mapping[str, str], needed: str) -> StoreError:
    held = phrases.listing(secret) or "nothing"
    return StoreError(f"the Secret {mount.secret} holds no credentials, only {held}", f"Give it {needed}")
