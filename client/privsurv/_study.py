"""A handle to a study on a server, with the operations of sites, analysts and the admin."""

# String annotations let `inspect.signature` work without the lazily imported types.
from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, cast
from uuid import UUID

from pydantic import RootModel

from privsurv._errors import InputError
from privsurv._http import Connection
from privsurv._queries import Queries
from privsurv._requests import validate_arguments
from privsurv._results.answers import QueryResult
from privsurv._results.definition import describe_study
from privsurv_shared import packed_answer
from privsurv_shared.access import (
    AuditEntry,
    AuditLog,
    IssuedToken,
    TokenInfo,
    TokenRequest,
    Tokens,
)
from privsurv_shared.analyses.common import Query
from privsurv_shared.limits import DEFAULT_MAX_ALPHA
from privsurv_shared.release import ReleaseInfo, Releases
from privsurv_shared.rounds import RoundInfo, RoundRequest, UploadInfo, Uploads
from privsurv_shared.study import StudyInfo, TimeUnit

if TYPE_CHECKING:
    from privsurv._cohort import ReadOptions
    from privsurv._results.receipt import Receipt
    from privsurv._results.trustee import RoundCheck, ShareReceipt
    from privsurv._submission import SiteClient
    from privsurv._trustee.aggregation import Aggregator

Code = str | float | bool  # A value in a hospital's file.
Codes = Code | Iterable[Code]


class Study(Queries):
    """A study on a server, from `Client.study`. The token's role determines what is permitted."""

    def __init__(
        self, connection: Connection, name: str, home: str | os.PathLike[str] | None
    ) -> None:
        self.name = name
        self._connection, self._home, self._path = connection, home, f"/v1/studies/{name}"

    def __repr__(self) -> str:
        return f"Study({self.name!r} at {self._connection.url})"

    def info(self) -> StudyInfo:
        """Return the study's definition, state and patient count."""
        return self._connection.request_model(StudyInfo, "GET", self._path)

    def describe(self) -> str:
        """Describe the definition, the privacy protection and its cost in precision."""
        return describe_study(self.info())

    # Site operations

    def submit(
        self,
        data: object,
        *,
        id: str | None = None,
        time: str | None = None,
        event: str | None = None,
        event_value: Codes | None = None,
        censored_value: Codes | None = None,
        blank_is_censored: bool = False,
        cause: Mapping[str, Codes] | None = None,
        start: str | None = None,
        end: str | None = None,
        event_time: str | None = None,
        entry: str | None = None,
        repeats: Literal["longest", "baseline"] | None = None,
        where: Mapping[str, Codes] | None = None,
        columns: Mapping[str, str] | None = None,
        recode: Mapping[str, Mapping[Any, Code]] | None = None,
        missing_value: Mapping[str, Codes] | None = None,
        skip_invalid: bool = False,
        encoding: str | None = None,
        sheet: str | int | None = None,
        hidden_rows: Literal["include", "exclude"] | None = None,
        date_format: str | None = None,
        cutoff: date | str | None = None,
        time_unit: TimeUnit | None = None,
        id_space: str | None = None,
        round: str | None = None,
        trustee: str | Iterable[str] | None = None,
        alpha: float | None = None,
        max_alpha: float = DEFAULT_MAX_ALPHA,
        spend_again: bool = False,
        accept_exposure: bool = False,
        update: bool = False,
        dry_run: bool = False,
        confirm: Callable[[Receipt], bool] | None = None,
    ) -> Receipt:
        """Release the patients in `data` who are new to the study. A release is final.

        Calling this is consent, unless `confirm` is given. Calling it again draws nobody twice.
        An `update` spends α again only if the cohort has changed.

        Args:
            data: A path, a pandas or polars frame, or a dict of columns.
            id: The column of patients' ids. They never leave this machine.
            time: The column of times to the event or to censoring.
            event: The column of statuses.
            event_value: The statuses that mean the event.
            censored_value: The statuses that mean censored.
            blank_is_censored: An empty status means censored.
            cause: The statuses that mean each of the study's causes: `{"relapse": [1]}`.
            start: The column of start dates, with `end` instead of `time`.
            end: The column of end dates.
            event_time: A separate column for the times or dates of events. Without `event`, a
                non-empty cell means the event.
            entry: The column of entry times or dates, in a study with late entry.
            repeats: `"longest"` keeps the longest of a patient's rows. `"baseline"` does too,
                and takes the earliest value of a covariate that changes between them.
            where: Keep only the rows with these values: `{"PARAMCD": "OS"}`.
            columns: Covariates that have another name in the file: `{"age": "AGE_DX"}`.
            recode: Replacements for covariate values: `{"sex": {"Female": "F"}}`.
            missing_value: Values to read as missing, by covariate or column: `{"age": [999]}`.
            skip_invalid: Exclude invalid rows, and report them.
            encoding: A text file's encoding. The default is UTF-8.
            sheet: A workbook sheet's name, or its 1-based index.
            hidden_rows: Whether to read the rows that a workbook hides, as a filter does.
            date_format: The format of dates, such as `"%d/%m/%Y"`.
            cutoff: The date on which follow-up ends for everyone, such as `"2026-12-31"`. Later
                events are censored. With `event_time`, it can replace `end`. The default is the
                round's cutoff, if the file has dates.
            time_unit: The unit of the file's times, if it is not the study's. With dates,
                `"days"` makes a study in hours count calendar days.
            id_space: A namespace for ids from a separate id scheme, which denote other patients.
            round: The round of a pooled study. The default is the only open one.
            trustee: The fingerprints of the trustees whom you trust, from the trustees themselves.
                The ledger keeps them for the study.
            alpha: A smaller α than the study's, for more privacy.
            max_alpha: The cap on a patient's total α over all studies.
            spend_again: Draw new noise for patients who were released before, spending α again.
            accept_exposure: Continue although the clear fields reveal statuses.
            update: Replace this id space's tables with a later data cut, in a table study. In a
                pooled study, join a replacement round, or drop patients from an upload.
            dry_run: Validate and report, without drawing noise or uploading.
            confirm: Called with the report before the draw. Returns whether to continue.
        """
        arguments = dict(locals())
        from privsurv._review import SubmissionOptions

        del arguments["self"], arguments["data"]
        arguments["id_space"] = id_space or ""
        terms = SubmissionOptions(
            **{term.name: arguments.pop(term.name) for term in fields(SubmissionOptions)}
        )
        options = {name: v for name, v in arguments.items() if v is not None and v is not False}
        return self._create_site().submit(data, cast("ReadOptions", options), terms)

    def releases(self) -> list[ReleaseInfo]:
        """List the site's own releases, or all releases for the admin."""
        listing = self._connection.request_model(Releases, "GET", f"{self._path}/releases")
        withdrawn_ids = [release.id for release in listing.releases if release.withdrawn_at]
        if withdrawn_ids := withdrawn_ids + listing.tombstones:
            from privsurv._accounting.ledger import open_ledger

            # Record withdrawals in the ledger now, so that they survive a restore of the server.
            with open_ledger(self._home, create=False) as ledger:
                for release_id in withdrawn_ids:
                    ledger.mark_withdrawn(release_id)
        return listing.releases

    def uploads(self) -> list[UploadInfo]:
        """List each version of the site's uploads to rounds, or all sites' for the admin."""
        return self._connection.request_model(Uploads, "GET", f"{self._path}/uploads").uploads

    def withdraw(self, release_id: UUID | str) -> bool:
        """Delete a release's records from the server. The α spent on them is not refunded.

        Returns whether the server had the release. The admin may withdraw an id that a restored
        server lacks, so that it is never accepted.

        Args:
            release_id: From `releases` or `uploads`, or a receipt's `release`.
        """
        return self._create_site().withdraw(_parse_uuid(release_id, "release_id"))

    # Trustee operations

    def check_round(self, round: str | None = None) -> RoundCheck:
        """Test that the seed of every upload decrypts, without giving a share.

        Args:
            round: The round's name. The default is the only closed round, or else the open one.
        """
        with self._open_aggregator() as aggregator:
            return aggregator.check_round(round)

    def aggregate_round(
        self,
        round: str | None = None,
        *,
        never_answered: bool = False,
        confirm: Callable[[ShareReceipt], bool] | None = None,
    ) -> ShareReceipt:
        """Give this trustee's one share for a closed round. Calling it again resends that share.

        Args:
            round: The round's name. The default is the only closed round.
            never_answered: After a restore of the key, confirms that no copy answered this round.
            confirm: Called with the report before the draw. Returns whether to continue.
        """
        with self._open_aggregator() as aggregator:
            return aggregator.aggregate_round(round, never_answered=never_answered, confirm=confirm)

    # Admin operations

    def create_round(
        self,
        name: str,
        *,
        alpha: float | None = None,
        cutoff: date | str | None = None,
        replaces: str | Iterable[str] | None = None,
        id: UUID | str | None = None,
    ) -> RoundInfo:
        """Open a round of a pooled study. Its definition is immutable.

        Args:
            name: Letters, digits and `_ . -`.
            alpha: The round's α. The default is the study's.
            cutoff: The date on which follow-up ends.
            replaces: The names of complete rounds that this one replaces when it completes.
            id: Only to recreate a round that a restore lost: its original id.
        """
        replaces = [replaces] if isinstance(replaces, str) else replaces
        request, path = validate_arguments(RoundRequest, locals()), f"{self._path}/rounds"
        return self._connection.request_model(RoundInfo, "POST", path, request, idempotent=False)

    def rounds(self) -> list[RoundInfo]:
        """List a pooled study's rounds, oldest first."""
        path = f"{self._path}/rounds"
        return self._connection.request_model(RootModel[list[RoundInfo]], "GET", path).root

    def close_round(self, name: str, *, allow_absent: bool = False) -> RoundInfo:
        """End a round's uploads, so that the trustees can give their shares.

        Args:
            name: The round's name.
            allow_absent: Close a replacement although some of the earlier sites are absent.
        """
        query = "?allow_absent=true" if allow_absent else ""
        path = f"{self._build_round_path(name)}/close{query}"
        return self._connection.request_model(RoundInfo, "POST", path)

    def withdraw_round(self, name: str) -> None:
        """Erase a whole round. The α spent on it is not refunded.

        Args:
            name: The round's name.
        """
        self._connection.send("DELETE", self._build_round_path(name))

    def create_token(
        self,
        role: Literal["site", "analyst", "trustee"],
        name: str,
        *,
        expires_in_days: float | None = None,
    ) -> str:
        """Issue a token. It cannot be retrieved later, as the server stores only its hash.

        Args:
            role: A site submits releases, an analyst runs queries, and a trustee adds noise.
            name: The holder's name. A site keeps its releases when its token is replaced.
            expires_in_days: The token's lifetime. By default it never expires.
        """
        request, path = validate_arguments(TokenRequest, locals()), f"{self._path}/tokens"
        return self._connection.request_model(
            IssuedToken, "POST", path, request, idempotent=False
        ).token

    def tokens(self) -> list[TokenInfo]:
        """List the study's tokens, without their secrets."""
        return self._connection.request_model(Tokens, "GET", f"{self._path}/tokens").tokens

    def revoke_token(self, token_id: UUID | str) -> None:
        """Revoke a token, with immediate effect.

        Args:
            token_id: From `tokens`.
        """
        self._connection.send("DELETE", f"{self._path}/tokens/{_parse_uuid(token_id, 'token_id')}")

    def close_to_releases(self) -> None:
        """Reject new releases from every site. Queries and withdrawals remain available."""
        self._connection.send("POST", f"{self._path}/close")

    def reopen(self) -> None:
        """Accept releases again."""
        self._connection.send("POST", f"{self._path}/reopen")

    def resume(self) -> None:
        """Resume a study that a restore paused.

        First repeat the revocations, withdrawals and closing that were made after the backup.
        """
        self._connection.send("POST", f"{self._path}/resume")

    def delete(self) -> None:
        """Delete a study that never had a release, with its tokens."""
        self._connection.send("DELETE", self._path, idempotent=False)

    def audit_log(self) -> list[AuditEntry]:
        """List the study's audit entries: who performed each action, and when."""
        return self._connection.request_model(AuditLog, "GET", f"{self._path}/audit").entries

    def export(self) -> bytes:
        """Return all patient data that the server stores for the study, as CSV."""
        return self._connection.send("GET", f"{self._path}/export").content

    def _run_query[R: QueryResult](self, result_type: type[R], route: str, query: Query) -> R:
        path, accept = f"{self._path}/{route}", f"{packed_answer.MEDIA_TYPE}, application/json"
        return self._connection.request_model(
            result_type, "POST", path, query, headers={"Accept": accept}
        )

    def _build_round_path(self, name: str) -> str:
        return f"{self._path}/rounds/{validate_arguments(RoundRequest, {'name': name}).name}"

    @contextmanager
    def _open_aggregator(self) -> Iterator[Aggregator]:
        from privsurv._progress import Progress
        from privsurv._round_delivery import RoundServer
        from privsurv._trustee.aggregation import Aggregator
        from privsurv._trustee.store import TrusteeStore, resolve_store_path

        path = resolve_store_path(self._home)
        with Progress() as progress, TrusteeStore.open(path, progress) as store:
            progress("")
            yield Aggregator.connect(RoundServer(self._connection, self.name), store)

    def _create_site(self) -> SiteClient:
        from privsurv._submission import SiteClient  # Imports pandas, which queries do not need.

        return SiteClient(self._connection, self.name, self._home)


def _parse_uuid(value: UUID | str, parameter_name: str) -> UUID:
    try:
        return UUID(str(value))
    except ValueError:
        raise InputError(
            f"`{parameter_name}` must be a UUID. Copy the whole id from the list."
        ) from None
