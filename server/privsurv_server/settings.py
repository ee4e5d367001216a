"""The server's settings, each read from the environment as PRIVSURV_<NAME>."""

import re
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field, FilePath, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

_MIN_TOKEN_LENGTH = 16


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PRIVSURV_", env_ignore_empty=True)

    database_url: str = "sqlite:///privsurv.db"
    database_password_file: FilePath | None = None  # For a password kept out of the URL.
    admin_token: SecretStr | None = None
    max_queries: PositiveInt = 4  # Concurrent queries in each process.
    # Processor time for one query. Cancellation can take 1 s more, so a query ends within 10 s.
    max_query_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 9
    max_uploads: PositiveInt = 2  # Concurrent uploads in each process.
    cache_mb: PositiveInt = 4096  # For snapshots, in each process.

    @field_validator("admin_token")
    @classmethod
    def _validate_admin_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token.get_secret_value()):
            raise ValueError(
                f"PRIVSURV_ADMIN_TOKEN needs {_MIN_TOKEN_LENGTH} or more ASCII characters and no"
                " spaces. Generate one with `openssl rand -hex 32`. In .env, a $ truncates a value"
            )
        return token

    @property
    def database(self) -> sa.URL:
        url, file = sa.make_url(self.database_url), self.database_password_file
        return url.set(password=file.read_text().strip()) if file else url
