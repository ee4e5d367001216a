"""The SDK's entry point: a connection to a server, with access to its studies."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError

from privsurv._errors import InputError
from privsurv._http import Connection
from privsurv._requests import validate_arguments
from privsurv._study import Study
from privsurv_shared.access import Identity
from privsurv_shared.mechanisms import MechanismName
from privsurv_shared.study import StudyDefinition, StudyInfo, StudyName, TimeUnit

_DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A connection to a server. As a context manager, it closes on exit.

    Args:
        url: The server's URL. The default is PRIVSURV_URL.
        token: The access token. The default is PRIVSURV_TOKEN.
        home: The directory of a ledger or a trustee's key. The default is PRIVSURV_HOME.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        token = token or os.environ.get("PRIVSURV_TOKEN", "")
        if not token.strip():
            raise InputError(
                "No token was given. Set PRIVSURV_TOKEN to the token from the study's admin."
            )
        self._connection = Connection(url or os.environ.get("PRIVSURV_URL") or _DEFAULT_URL, token)
        self._home = home

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Nothing changes on the server."""
        self._connection.close()

    def study(self, name: str) -> Study:
        """Return a handle to an existing study. No request is sent.

        Args:
            name: The study's name.
        """
        try:
            TypeAdapter(StudyName).validate_python(name)
        except ValidationError:
            raise InputError("A study name may contain only letters, digits and _ . -") from None
        return Study(self._connection, name, self._home)

    def studies(self) -> list[StudyInfo]:
        """List the studies that the token can access."""
        return self._connection.request_model(Identity, "GET", "/v1/me").studies

    def create_study(
        self,
        name: str,
        *,
        alpha: float,
        time_unit: TimeUnit,
        covariates: Iterable[str | Mapping[str, Any]] = (),
        mechanism: MechanismName | None = None,
        trustees: Iterable[Mapping[str, str]] | None = None,
        intervals: Iterable[float] | None = None,
        censoring_rule: Literal["proportional", "nearest"] | None = None,
        causes: Iterable[str] | None = None,
        late_entry: bool | None = None,
        time_step: float | None = None,
        min_alpha: float | None = None,
        min_at_risk: int | None = None,
        min_release: int | None = None,
    ) -> Study:
        """Create a study (admin only). Its definition is immutable.

        Args:
            name: Letters, digits and `_ . -`.
            alpha: The privacy parameter α. A smaller value gives more privacy.
            time_unit: The unit of every time in the study.
            covariates: Each is the name of a numeric covariate, or a dict of `name` with `levels`
                (categorical) or with `min`, `max` and `step` (numeric). In a table study a numeric
                covariate takes `edges`, and `missing` adds a level for missing values.
            mechanism: `"records"`, the default, `"table"` or `"pooled"`.
            trustees: For each of a pooled study's 1 to 5 trustees, the result of `init_trustee`.
            intervals: The strictly increasing end points of a table's time intervals.
            censoring_rule: A table counts a censoring at one of its interval's ends: at random and
                in proportion, which is the default and unbiased in time at risk, or the nearest.
            causes: The names of two to eight competing causes.
            late_entry: Each record has an entry time (left truncation).
            time_step: Times are rounded up to a multiple of this. The default depends on the unit.
            min_alpha: The smallest α that a site may choose. The default is half of `alpha`.
            min_at_risk: The smallest risk set at which a curve is reported. The default is 10.
            min_release: The minimum patient count of a release. The default is 10.
        """
        covariates = [covariates] if isinstance(covariates, str | Mapping) else covariates
        covariates = [
            {"name": covariate} if isinstance(covariate, str) else covariate
            for covariate in covariates
        ]
        definition = validate_arguments(StudyDefinition, locals())
        self._connection.request_model(
            StudyInfo, "POST", "/v1/studies", definition, idempotent=False
        )
        return self.study(name)
