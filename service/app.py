"""The web application: the API, the pages, metrics and the sign-in, behind one guard."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl

import fastapi
from fastapi import FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException

from tuner.service import api, pages
from tuner.service.config import Config
from tuner.service.guard import CHALLENGE, Guard, problem
from tuner.service.metrics import Metrics
from tuner.service.pages.jobs import describe_ops
from tuner.service.sessions import SIGN_IN_ROUTE, SIGN_OUT_ROUTE, Sessions, local_destination, redirect, secret_in
from tuner.service.tokens import Tokens
from tuner.store.errors import StoreError
from tuner.variants.errors import BuildError, InputError, MachineError

_STATUSES = {InputError: 422, StoreError: 503, BuildError: 503, MachineError: 503}


def make_app(store: Path, config: Config, tokens: Tokens, runner_problem: Callable[[], str | None]) -> FastAPI:
    # FastAPI's interactive documentation is turned off, because it would load scripts from the network.
    app = FastAPI(title="variant-tuner", version="1", docs_url=None, redoc_url=None)
    sessions = Sessions()
    app.add_middleware(Guard, tokens=tokens, sessions=sessions)
    # The guard checks the token. This only tells OpenAPI that a route needs one.
    guarded: dict[str, Any] = {
        "dependencies": [Security(HTTPBearer(auto_error=False))],
        "responses": api.problems(401, 403, 404, 422, 503),
    }
    app.include_router(api.routes(store, config), dependencies=guarded["dependencies"])
    for kind in (*_STATUSES, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    night_work = describe_ops([(op.name, op.precision.name) for op in config.tuned_ops], config.accuracy)

    @app.get("/healthz", responses=api.problems(503))
    async def health() -> dict[str, str]:
        if cause := runner_problem():
            raise HTTPException(503, cause)
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse, **guarded)
    def metrics() -> Response:
        return Response(generate_latest(Metrics(store)), media_type="text/plain; version=0.0.4")

    @app.get("/", response_class=HTMLResponse, **guarded)
    def overview(op: Annotated[str | None, Query(description="Lists only this op's rows and trials")] = None) -> str:
        return pages.overview_page(store, op or None, night_work)

    @app.get(pages.PROGRESS_ROUTE, response_class=HTMLResponse, include_in_schema=False)
    def progress(release: int = 0) -> str:
        return pages.progress_page(store, night_work, release)

    @app.get("/studies/{id}", response_class=HTMLResponse, **guarded)
    def study(number: Annotated[int, fastapi.Path(alias="id")]) -> str:
        if (page := pages.study_page(store, number)) is None:
            raise HTTPException(404, "there is no such study")
        return page

    @app.get(SIGN_IN_ROUTE, response_class=HTMLResponse)
    async def sign_in_form(destination: Annotated[str, Query(alias="next")] = "/") -> str:
        return pages.sign_in_page(local_destination(destination))

    @app.post(SIGN_IN_ROUTE, status_code=303, response_class=HTMLResponse, responses={401: {}, 403: {}})
    async def sign_in(request: Request) -> Response:
        """Takes a form whose field `token` holds the full or the read-only token, and sets a read-only cookie."""
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        token, destination = form.get("token", "").strip(), local_destination(form.get("next", "/"))
        if (access := tokens.access_of(token)) == "program":
            return HTMLResponse(pages.sign_in_page(destination, "The program token cannot read the pages."), 403)
        if access is None:
            page = pages.sign_in_page(destination, "That is not one of this daemon's tokens.")
            return HTMLResponse(page, 401, CHALLENGE)
        sessions.end(secret_in(request))
        return redirect(request, destination, sessions.begin())

    @app.post(SIGN_OUT_ROUTE, status_code=303, response_class=HTMLResponse, **guarded)
    async def sign_out(request: Request) -> Response:
        """Ends the session, so that no copy of its cookie works any longer."""
        sessions.end(secret_in(request))
        return redirect(request, SIGN_IN_ROUTE)

    return app


def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        return problem(request, 422, "; ".join(causes))
    if status := next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None):
        return problem(request, status, str(error))
    return problem(request, 500, "the daemon met an unexpected error, which is in its log")
