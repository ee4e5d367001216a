"""The request and response models for tokens and the audit log."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from privsurv_shared.study import Label, RequestModel, StudyInfo

Role = Literal["admin", "site", "analyst", "trustee"]


class TokenRequest(RequestModel):
    role: Literal["site", "analyst", "trustee"]
    name: Label = Field(
        description="A site is identified by name, so a new token keeps its releases."
        " A trustee's name is the one in the study's `trustees`."
    )
    expires_in_days: Annotated[float, Field(gt=0, le=36_500, strict=True)] | None = None


class TokenInfo(BaseModel):
    id: UUID
    role: Role
    name: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class IssuedToken(TokenInfo):
    token: str = Field(description="Shown once. The server keeps only its hash.")


class Tokens(BaseModel):
    tokens: list[TokenInfo]


class Identity(BaseModel):
    """A token's role and name, and the studies that it can access."""

    role: Role
    name: str
    studies: list[StudyInfo]


class AuditEntry(BaseModel):
    at: datetime
    role: Role
    name: str
    action: str
    subject: str = Field(description="The id acted on, with its token's, site's or round's name.")


class AuditLog(BaseModel):
    entries: list[AuditEntry]
