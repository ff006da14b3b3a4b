"""The requests that keep a Customer Match list, made with Google's own package and within its rate limit."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import requests
from google.ads import datamanager_v1 as api
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.oauth2 import credentials, service_account

from conv_assets.project.basics.errors import InputError
from conv_assets.publishing.destinations.base import Busy, Destination
from conv_assets.publishing.destinations.platform import DESCRIPTION, RemoteList
from conv_assets.publishing.destinations.platform_settings import Account, Endpoint, PlatformSettings

_SCOPES = ["https://www.googleapis.com/auth/datamanager"]
_SECONDS_BETWEEN_REQUESTS = 0.21
"""Google allows 300 a minute."""
_TIMEOUT_SECONDS = 120
FIELDS = {"Email": "email_address", "Phone": "phone_number"}
_Status = api.RequestStatusPerDestination.RequestStatus
_ENDED = (_Status.SUCCESS, _Status.PARTIAL_SUCCESS, _Status.FAILED)


class GoogleSettings(PlatformSettings):
    """`[destinations.google]`. Terms and consent are the user's to state, so none has a default that says yes."""

    terms_accepted: Literal[True]
    ad_user_data: Literal["granted", "denied"] | None = None
    ad_personalization: Literal["granted", "denied"] | None = None
    manager_account: Account | None = None
    endpoint: Endpoint = "https://datamanager.googleapis.com"

    @property
    def consent(self) -> dict[str, str | None]:
        return self.model_dump(include={"ad_user_data", "ad_personalization"})


@dataclass(frozen=True)
class Verdict:
    """How Google's processing of one request ended."""

    succeeded: bool
    reasons: dict[str, int] = field(default_factory=dict)
    """The lines that it refused, by reason."""
    match_rate: str = ""


def _words(value: Any, prefix: str) -> str:
    """One of the API's constants in plain words. One that is newer than the package is a bare number."""
    return str(getattr(value, "name", value)).removeprefix(prefix).lower().replace("_", " ")


class Client:
    """Raises `Busy` for a fault that may pass, and `InputError` for any other."""

    def __init__(self, destination: Destination) -> None:
        self.destination, self._next_request = destination, 0.0
        self.settings: GoogleSettings = destination.settings

    def _credentials(self) -> Any:
        """Only the file that the user names. Google's own search for credentials would ask other servers."""
        variable = "GOOGLE_APPLICATION_CREDENTIALS"
        path = self.destination.login(
            variable, "the path of a service account's key or of gcloud's credentials"
        )
        try:
            given = json.loads(Path(path).read_bytes())
            for name in ("private_key", "client_secret", "refresh_token"):
                self.destination.secret(given.get(name, ""))
            if given["type"] == "service_account":
                return service_account.Credentials.from_service_account_info(given, scopes=_SCOPES)
            user = credentials.Credentials.from_authorized_user_info(given)
            return user.with_token_uri(given.get("token_uri", user.token_uri))
        except (OSError, ValueError, LookupError, AttributeError):
            raise InputError(
                f"{variable} must name a JSON file of the type service_account or authorized_user."
            ) from None

    @cached_property
    def _clients(self) -> tuple[Any, Any]:
        options = {"credentials": self._credentials(), "host": self.settings.endpoint}
        clients: list[Any] = [api.IngestionServiceClient, api.UserListServiceClient]
        members, lists = (each(transport=each.get_transport_class("rest")(**options)) for each in clients)
        return members, lists

    def _call(self, method: Callable[..., Any], request: dict[str, Any], **options: Any) -> Any:
        """One request, within the rate limit. The client's own retries are off, since rounds do that."""
        time.sleep(max(self._next_request - time.monotonic(), 0))
        self._next_request = time.monotonic() + _SECONDS_BETWEEN_REQUESTS
        try:
            return method(request, retry=None, timeout=_TIMEOUT_SECONDS, **options)
        except (requests.RequestException, TransportError) as error:
            raise Busy(f"Google could not be reached ({type(error).__name__}).") from None
        except GoogleAuthError as error:
            raise (Busy if error.retryable else InputError)(f"Google refused the login: {error}") from None
        except exceptions.GoogleAPICallError as error:
            passes = error.code in (408, 409, 429) or (error.code or 500) >= 500
            raise (Busy if passes else InputError)(f"Google answered {error}") from error

    def _manage(self, method: Callable[..., Any], account: str, **request: Any) -> Any:
        path, manager = "accountTypes/GOOGLE_ADS/accounts/{}".format, self.settings.manager_account
        headers = [("login-account", path(manager))] if manager else []
        return self._call(method, {"parent": path(account), **request}, metadata=headers)

    def lists(self, account: str) -> Iterator[RemoteList]:
        token = None
        while token != "":
            page = self._manage(self._clients[1].list_user_lists, account, page_size=1000, page_token=token)
            yield from (
                RemoteList(str(each.id), each.display_name, each.description) for each in page.user_lists
            )
            token = page.next_page_token

    def create(self, account: str, name: str) -> str:
        kind = {"upload_key_types": ["CONTACT_ID"]}
        user_list = {"display_name": name, "description": DESCRIPTION, "ingested_user_list_info": kind}
        return str(self._manage(self._clients[1].create_user_list, account, user_list=user_list).id)

    def _send(self, method: Callable[..., Any], account: str, list_id: str, **request: Any) -> str:
        """Returns the id of the request."""
        accounts = {"operating_account": account, "login_account": self.settings.manager_account}
        target: dict[str, Any] = {
            role: {"account_type": "GOOGLE_ADS", "account_id": id_} for role, id_ in accounts.items() if id_
        }
        request["destinations"] = [target | {"product_destination_id": list_id}]
        return self._call(method, request).request_id

    def add(self, account: str, list_id: str, lines: pd.DataFrame) -> str:
        request = _members(lines) | {
            "terms_of_service": {"customer_match_terms_of_service_status": "ACCEPTED"}
        }
        if consent := {
            name: f"CONSENT_{given.upper()}" for name, given in self.settings.consent.items() if given
        }:
            request["consent"] = consent
        return self._send(self._clients[0].ingest_audience_members, account, list_id, **request)

    def remove(self, account: str, list_id: str, lines: pd.DataFrame) -> str:
        return self._send(self._clients[0].remove_audience_members, account, list_id, **_members(lines))

    def sweep(self, account: str, list_id: str, before: float | None) -> str:
        """Remove those who were last added before this time, or everyone."""
        request = {"remove_as_of_time": datetime.fromtimestamp(before, UTC)} if before else {}
        return self._send(self._clients[0].remove_all_audience_members, account, list_id, **request)

    def verdict(self, request_id: str) -> Verdict | None:
        """None while the request may still be processed."""
        try:
            reply = self._call(self._clients[0].retrieve_request_status, {"request_id": request_id})
        except InputError as error:  # Google need not know of a request that is very new or very old
            if isinstance(error.__cause__, exceptions.NotFound | exceptions.BadRequest):
                return None
            raise
        for status in (
            each for each in reply.request_status_per_destination if each.request_status in _ENDED
        ):
            errors = status.error_info.error_counts
            rate = status.audience_members_ingestion_status.user_data_ingestion_status.upload_match_rate_range
            return Verdict(
                status.request_status == _Status.SUCCESS,
                {_words(each.reason, "PROCESSING_ERROR_REASON_"): each.record_count for each in errors},
                _words(rate, "MATCH_RATE_RANGE_") if rate else "",
            )
        return None


def _members(lines: pd.DataFrame) -> dict[str, Any]:
    contacts = ([{FIELDS[k]: v} for k, v in line.items() if v] for line in lines.to_dict("records"))
    return {
        "audience_members": [{"user_data": {"user_identifiers": each}} for each in contacts],
        "encoding": "HEX",
    }
