"""A client for Customer Match lists, which wraps Google's own package and keeps within its rate limit."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import requests
from google.ads import datamanager_v1 as api
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.oauth2 import credentials, service_account
from pydantic import Field

from conv_assets.project.basics.errors import InputError
from conv_assets.publishing.destinations.base import Destination, TransientError
from conv_assets.publishing.destinations.platform import DESCRIPTION, RemoteList
from conv_assets.publishing.destinations.settings import Account, Endpoint, PlatformSettings

_SCOPES = ["https://www.googleapis.com/auth/datamanager"]
_SECONDS_BETWEEN_REQUESTS = 0.21
"""Google allows 300 a minute."""
_TIMEOUT_SECONDS = 120
DAY_SECONDS = 86_400
FIELDS = {"Email": "email_address", "Phone": "phone_number"}
"""The API's name for each column of `google.csv`."""
_Status = api.RequestStatusPerDestination.RequestStatus
_ENDED = (_Status.SUCCESS, _Status.PARTIAL_SUCCESS, _Status.FAILED)


class GoogleSettings(PlatformSettings):
    """The table `[destinations.google]`. Only the user can state terms and consent, so none defaults to yes."""

    terms_accepted: Literal[True]
    ad_user_data: Literal["granted", "denied"] | None = None
    ad_personalization: Literal["granted", "denied"] | None = None
    membership_days: int = Field(default=60, ge=2, le=540)
    """How long Google keeps a member whom no later delivery renews."""
    manager_account: Account | None = None
    endpoint: Endpoint = "https://datamanager.googleapis.com"

    @property
    def consent(self) -> dict[str, str | None]:
        """The two consent settings, by name."""
        return self.model_dump(include={"ad_user_data", "ad_personalization"})


@dataclass(frozen=True)
class RequestResult:
    """How Google's processing of one request ended."""

    succeeded: bool
    reasons: dict[str, int] = field(default_factory=dict)
    """The number of lines that Google refused, by reason."""
    match_rate: str = ""


def _enum_in_words(value: Any, prefix: str) -> str:
    """Return one of the API's constants in plain words. One that is newer than the package is a bare number."""
    return str(getattr(value, "name", value)).removeprefix(prefix).lower().replace("_", " ")


def _path(account: str) -> str:
    return f"accountTypes/GOOGLE_ADS/accounts/{account}"


class GoogleClient:
    """Calls the Data Manager API. It raises `TransientError` if a retry may help, and otherwise `InputError`."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._next_request = 0.0
        self.settings: GoogleSettings = destination.settings
        self._duration = timedelta(days=self.settings.membership_days)
        self._has_duration: set[str] = set()
        """The ids of the lists that are known to keep their members for `_duration`."""

    def _credentials(self) -> Any:
        """Load the file that the user names. Google's own search for credentials would contact other servers."""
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
    def _transport_options(self) -> dict[str, Any]:
        return {"credentials": self._credentials(), "host": self.settings.endpoint}

    @cached_property
    def _member_service(self) -> Any:
        return api.IngestionServiceClient(
            transport=api.IngestionServiceClient.get_transport_class("rest")(**self._transport_options)
        )

    @cached_property
    def _list_service(self) -> Any:
        return api.UserListServiceClient(
            transport=api.UserListServiceClient.get_transport_class("rest")(**self._transport_options)
        )

    def _call(self, method: Callable[..., Any], request: dict[str, Any], **options: Any) -> Any:
        """Make one request, within the rate limit. The package's retries are off, because `rounds` retries."""
        time.sleep(max(self._next_request - time.monotonic(), 0))
        self._next_request = time.monotonic() + _SECONDS_BETWEEN_REQUESTS
        try:
            return method(request, retry=None, timeout=_TIMEOUT_SECONDS, **options)
        except (requests.RequestException, TransportError) as error:
            raise TransientError(f"Google could not be reached ({type(error).__name__}).") from None
        except GoogleAuthError as error:
            error_class = TransientError if error.retryable else InputError
            raise error_class(f"Google refused the login: {error}") from None
        except exceptions.GoogleAPICallError as error:
            is_transient = error.code in (408, 409, 429) or (error.code or 500) >= 500
            error_class = TransientError if is_transient else InputError
            raise error_class(f"Google answered {error}") from error

    def _manage(self, method: Callable[..., Any], **request: Any) -> Any:
        manager = self.settings.manager_account
        return self._call(method, request, metadata=[("login-account", _path(manager))] if manager else [])

    def lists(self, account: str) -> Iterator[RemoteList]:
        """Yield the account's user lists."""
        token = None
        while token != "":
            page = self._manage(
                self._list_service.list_user_lists, parent=_path(account), page_size=1000, page_token=token
            )
            for user_list in page.user_lists:
                if user_list.membership_duration == self._duration:
                    self._has_duration.add(str(user_list.id))
                yield RemoteList(str(user_list.id), user_list.display_name, user_list.description)
            token = page.next_page_token

    def create(self, account: str, name: str) -> str:
        """Create an empty list, and return its id."""
        user_list = {
            "display_name": name,
            "description": DESCRIPTION,
            "membership_duration": self._duration,
            "ingested_user_list_info": {
                "upload_key_types": ["CONTACT_ID"],
                # The Customer Match terms, which the user has accepted, allow only their own customers' data.
                "contact_id_info": {"data_source_type": "DATA_SOURCE_TYPE_FIRST_PARTY"},
            },
        }
        list_id = str(
            self._manage(self._list_service.create_user_list, parent=_path(account), user_list=user_list).id
        )
        self._has_duration.add(list_id)
        return list_id

    def set_membership_days(self, account: str, list_id: str) -> None:
        """Give a list the duration of the settings, unless it is known to have it."""
        if list_id not in self._has_duration:
            self._manage(
                self._list_service.update_user_list,
                user_list={
                    "name": f"{_path(account)}/userLists/{list_id}",
                    "membership_duration": self._duration,
                },
                update_mask={"paths": ["membership_duration"]},
            )
            self._has_duration.add(list_id)

    def _send(self, method: Callable[..., Any], account: str, list_id: str, **request: Any) -> str:
        """Send a change to a list's members, and return the id of the request."""
        accounts = {"operating_account": account, "login_account": self.settings.manager_account}
        target: dict[str, Any] = {
            role: {"account_type": "GOOGLE_ADS", "account_id": id_} for role, id_ in accounts.items() if id_
        }
        request["destinations"] = [target | {"product_destination_id": list_id}]
        return self._call(method, request).request_id

    def add(self, account: str, list_id: str, lines: pd.DataFrame) -> str:
        """Add the lines of hashed contacts to a list, and return the id of the request."""
        request = _members(lines) | {
            "terms_of_service": {"customer_match_terms_of_service_status": "ACCEPTED"}
        }
        if consent := {
            name: f"CONSENT_{given.upper()}" for name, given in self.settings.consent.items() if given
        }:
            request["consent"] = consent
        return self._send(self._member_service.ingest_audience_members, account, list_id, **request)

    def remove(self, account: str, list_id: str, lines: pd.DataFrame) -> str:
        """Remove the lines of hashed contacts from a list, and return the id of the request."""
        return self._send(self._member_service.remove_audience_members, account, list_id, **_members(lines))

    def sweep(self, account: str, list_id: str, before: float | None) -> str:
        """Remove the members who were last added before this Unix time, or all if None. Return the request's id."""
        request = {"remove_as_of_time": datetime.fromtimestamp(before, UTC)} if before else {}
        return self._send(self._member_service.remove_all_audience_members, account, list_id, **request)

    def result(self, request_id: str) -> RequestResult | None:
        """Return how a request ended, or None while it may still be processed."""
        try:
            reply = self._call(self._member_service.retrieve_request_status, {"request_id": request_id})
        except InputError as error:  # Google need not know of a request that is very new or very old
            if isinstance(error.__cause__, exceptions.NotFound | exceptions.BadRequest):
                return None
            raise
        for status in reply.request_status_per_destination:
            if status.request_status not in _ENDED:
                continue
            errors = status.error_info.error_counts
            rate = status.audience_members_ingestion_status.user_data_ingestion_status.upload_match_rate_range
            return RequestResult(
                status.request_status == _Status.SUCCESS,
                {
                    _enum_in_words(count.reason, "PROCESSING_ERROR_REASON_"): count.record_count
                    for count in errors
                },
                _enum_in_words(rate, "MATCH_RATE_RANGE_") if rate else "",
            )
        return None


def _members(lines: pd.DataFrame) -> dict[str, Any]:
    contacts = (
        [{FIELDS[column]: digest} for column, digest in line.items() if digest]
        for line in lines.to_dict("records")
    )
    return {
        "audience_members": [{"user_data": {"user_identifiers": identifiers}} for identifiers in contacts],
        "encoding": "HEX",
    }
