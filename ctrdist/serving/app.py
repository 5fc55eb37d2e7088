"""The HTTP interface to one model."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, TypeVar

import numpy as np
import pydantic_core
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from ctrdist.api.models import Model
from ctrdist.artifacts.model import read_manifest
from ctrdist.data.reading.tables import FRAME
from ctrdist.errors import ConfigError, DataError
from ctrdist.serving import messages
from ctrdist.serving.guard import Guard

M = TypeVar("M", bound=BaseModel)
# Smaller bodies are answered on the spot, since handing them to a thread would take longer than it frees the server.
_SMALL_BODY = 256 * 2**10
_LONGEST_PROBLEM = 500
_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    413: "The body is too large, or has too many rows.",
    422: "A key, a column or a value is wrong.",
}


def _parsed(kind: type[M], body: bytes) -> M:
    try:
        return kind.model_validate(pydantic_core.from_json(body, cache_strings="keys"))
    except ValidationError as error:
        first = min(error.errors(include_input=False), key=lambda found: found["type"] != "extra_forbidden")
        place = ".".join(map(str, first["loc"][:2]))
        problem = f"{place}: {first['msg']}" if place else "the body must be a JSON object"
        raise HTTPException(422, f"{problem}; the keys are {', '.join(kind.model_fields)}") from None
    except ValueError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None


class _Answers:
    def __init__(self, model: Model, max_rows: int) -> None:
        self._model, self._max_rows = model, max_rows

    def predict(self, body: bytes) -> dict[str, Any]:
        rows = self._within_limit(_parsed(messages.PredictRequest, body).rows)
        scores, labels = self._model.predict(rows), self._model.predictor.scorer.task.labels
        if not (finite := np.isfinite(scores.T)).all():
            raise DataError(f"row {np.nonzero(~finite)[-1].min() + 1}: its values overflow the model")
        if not labels:
            return {"scores": scores.tolist()}
        first, *others = scores.T.tolist()
        return {"scores": first, "other_scores": dict(zip(labels[1:], others, strict=True))}

    def recommend(self, body: bytes) -> dict[str, Any]:
        asked = _parsed(messages.RecommendRequest, body)
        if (asked.user is None) == (asked.users is None):
            raise ConfigError("give either user or users")
        events = self._within_limit(asked.events) or None
        return {"recommendations": self._model.recommend(asked.users or [asked.user], asked.n, events=events)}

    def _within_limit(self, rows: messages.Rows) -> messages.Rows:
        if len(rows) > self._max_rows:
            raise HTTPException(413, f"{len(rows):,} rows are over the limit of {self._max_rows:,}; send fewer at once")
        if rows and not any(rows):
            raise DataError("the rows have no columns")
        return rows


def create_app(model: Model, token: str | None, max_rows: int, max_body: int) -> FastAPI:
    guard, answers, thread = Guard(token, max_body), _Answers(model, max_rows), ThreadPoolExecutor(1, "ctrdist-serve")
    wanted, source = model.predictor.parser.wanted, model.predictor.encoder.source
    description = messages.Description(
        model=read_manifest(model.model_folder).model.name,
        labels=list(source.labels),
        columns=list(wanted.required),
        optional_columns=[name for name in wanted.optional if name not in wanted.required],
        recommends=source.user is not None,
        max_rows=max_rows,
        max_body=max_body,
    )
    app = FastAPI(title="ctrdist", version=version("ctrdist"), redoc_url=None)

    def documented(kind: type[BaseModel] | None, answer: type[BaseModel], example: Any = None) -> dict[str, Any]:
        """Bodies are read by hand, so that their size is known before they are parsed."""
        problems = {code: {"model": messages.Problem, "description": text} for code, text in _PROBLEMS.items()}
        extra: dict[str, Any] = {"security": [{"token": []}]} if token else {}
        if kind:
            content = {"schema": kind.model_json_schema(), "example": example}
            extra["requestBody"] = {"required": True, "content": {"application/json": content}}
        return {"responses": {200: {"model": answer}} | (problems if kind else {}), "openapi_extra": extra}

    async def answer(work: Callable[[bytes], dict[str, Any]], request: Request, most_on_the_spot: int) -> Response:
        try:
            if len(body := await guard.body(request)) < most_on_the_spot:
                found = work(body)
            else:
                found = await asyncio.get_running_loop().run_in_executor(thread, work, body)
        except (DataError, ConfigError) as error:
            raise HTTPException(422, str(error).replace(FRAME, "the request")) from None
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short") from None
        return Response(pydantic_core.to_json(found), media_type="application/json")

    # Anyone may read the schema, so it names the columns only where anyone may score.
    example = {"rows": [dict.fromkeys(["column"] if token else wanted.required, "")]}

    @app.post("/predict", **documented(messages.PredictRequest, messages.Scores, example))
    async def predict(request: Request) -> Response:
        """Scores raw rows."""
        return await answer(
            answers.predict, request, _SMALL_BODY * (not model.predictor.scorer.network.tower.documents)
        )

    @app.post("/recommend", **documented(messages.RecommendRequest, messages.Recommendations, {"user": "42", "n": 10}))
    async def recommend(request: Request) -> Response:
        """The best items that each user has not seen."""
        return await answer(answers.recommend, request, 0)

    @app.get("/model", **documented(None, messages.Description))
    async def describe(request: Request) -> messages.Description:
        """The model, its columns, and this server's limits."""
        guard.admit(request)
        return description

    @app.get("/health")
    async def health() -> messages.Health:
        """Answers once the model is loaded. It needs no token."""
        return messages.Health()

    @app.exception_handler(AnyHTTPException)
    async def problem(request: Request, error: AnyHTTPException) -> Response:
        text = error.detail if len(error.detail) <= _LONGEST_PROBLEM else f"{error.detail[:_LONGEST_PROBLEM]}..."
        return JSONResponse({"error": text}, error.status_code, error.headers)

    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app
