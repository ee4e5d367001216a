"""The protocol version check, which stops an outdated client before it draws any noise."""

from typing import Annotated

from fastapi import Header, HTTPException

from privsurv_server.api.authorization import RequestContext
from privsurv_shared.limits import PROTOCOL_HEADER, PROTOCOL_VERSION

ProtocolVersion = Annotated[
    int | None,
    Header(
        alias=PROTOCOL_HEADER,
        ge=1,
        description=f"The client's protocol version. This server's is {PROTOCOL_VERSION}.",
    ),
]


def require_protocol_version(context: RequestContext, version: int | None) -> None:
    """Refuse a site whose client could misread the study. No stated `version` means version 1."""
    study = context.study.definition
    required = study.get_mechanism().get_min_protocol_version(study)
    if context.actor.role == "site" and (version or 1) < required:
        raise HTTPException(
            426,
            f"This study needs protocol version {required}, and an earlier client could send more"
            " than the study allows. Upgrade privsurv. Another program that implements this"
            f" version must send the header `{PROTOCOL_HEADER}: {required}`.",
        )
