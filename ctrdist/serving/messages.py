"""The bodies of requests and answers."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

MOST_USERS, MOST_ITEMS = 100, 1000
Rows = list[dict[str, Any]]
User = StrictStr | StrictInt


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PredictRequest(_Request):
    rows: Annotated[Rows, Field(fail_fast=True, description="Raw values by column. A missing value is null.")]


class Scores(BaseModel):
    scores: Annotated[list[float], Field(description="One for each row, in order.")]
    other_scores: Annotated[
        dict[str, list[float]] | None, Field(description="With several labels: those after the first, by name.")
    ] = None


class RecommendRequest(_Request):
    user: Annotated[User | None, Field(description="Give this or users.")] = None
    users: Annotated[list[User], Field(min_length=1, max_length=MOST_USERS, fail_fast=True)] | None = None
    n: Annotated[StrictInt, Field(ge=1, le=MOST_ITEMS)] = 10
    events: Annotated[Rows, Field(fail_fast=True, description="Actions since training, as rows.")] = []


class Recommendation(BaseModel):
    user: str
    rank: int
    item: str
    title: str | None = None
    score: float
    basis: Literal["model", "popularity"]


class Recommendations(BaseModel):
    recommendations: list[Recommendation]


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Description(BaseModel):
    model: str
    labels: list[str]
    columns: Annotated[list[str], Field(description="Those that rows must have.")]
    optional_columns: list[str]
    recommends: bool
    max_rows: int
    max_body: int


class Problem(BaseModel):
    error: str
