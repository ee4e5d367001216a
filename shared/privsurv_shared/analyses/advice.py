"""Advice on a warning or a refusal, as data that each interface words with its own options."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Advice(BaseModel):
    """One remedy, independent of the others, so that an interface can omit it."""

    model_config = ConfigDict(frozen=True)

    code: Literal["set", "omit", "increase", "decrease", "loosen", "other"] = Field(
        description="What to do to `parameter`. `other` changes no parameter."
    )
    parameter: str | None = Field(default=None, description="A field of the query.")
    value: bool | float | str | None = Field(default=None, description="The suggested value.")
    text: str = Field(description="A sentence, with any field as `name` or `name: value`.")


LOOSEN_FILTERS = Advice(code="loosen", parameter="where", text="Loosen the filters.")
WIDEN_BANDWIDTH = Advice(code="increase", parameter="bandwidth", text="Use a wider `bandwidth`.")
START_EARLIER = Advice(
    code="decrease", parameter="from_time", text="Choose an earlier `from_time`."
)
WAIT_FOR_PATIENTS = Advice(code="other", text="Wait for more patients.")


def create_advice(remedies: Iterable[Advice | str]) -> list[Advice]:
    """Convert each plain sentence to advice that changes no parameter."""
    return [r if isinstance(r, Advice) else Advice(code="other", text=r) for r in remedies]


def join_advice(limitation: str, advice: Iterable[Advice]) -> str:
    return " ".join([limitation, *(item.text for item in advice)])


class RefusalError(ValueError):
    """A request has no answer. Its message is `limitation`, followed by the advice."""

    def __init__(
        self, limitation: str, field: str | None = None, *, advice: Iterable[Advice | str] = ()
    ) -> None:
        super().__init__(limitation)
        self.limitation, self.advice = limitation, create_advice(advice)
        self.field = field  # The query field at fault, if any.

    def __str__(self) -> str:
        return join_advice(self.limitation, self.advice)
