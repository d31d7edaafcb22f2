"""The web application: the API, the pages, metrics and the sign-in, behind one guard."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qs

import fastapi
from fastapi import FastAPI, HTTPException, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBearer
from prometheus_client import CollectorRegistry, generate_latest

from tuner.service import api, pages
from tuner.service.config import Config
from tuner.service.guard import COOKIE, Guard
from tuner.service.metrics import Metrics
from tuner.service.tokens import SESSION_S, Tokens
from tuner.store.errors import StoreError
from tuner.variants.errors import BuildError, InputError, MachineError


def make_app(store: Path, config: Config, tokens: Tokens, runner_problem: Callable[[], str | None]) -> FastAPI:
    # FastAPI's interactive documentation is turned off, because it would load scripts from the network.
    app = FastAPI(title="variant-tuner", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, tokens=tokens)
    # The guard checks the token. This only tells OpenAPI that a route needs one.
    guarded: dict[str, Any] = {
        "dependencies": [Security(HTTPBearer(auto_error=False))],
        "responses": api.problems(401, 404, 422, 503),
    }
    app.include_router(api.routes(store, config), dependencies=guarded["dependencies"])
    registry = CollectorRegistry()
    registry.register(Metrics(store))

    for kind, status in ((InputError, 422), (StoreError, 503), (BuildError, 503), (MachineError, 503)):
        app.add_exception_handler(kind, lambda _, error, status=status: _problem(status, str(error)))

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        return _problem(422, "; ".join(causes))

    @app.get("/healthz", responses=api.problems(503))
    async def health() -> dict[str, str]:
        if problem := runner_problem():
            raise HTTPException(503, problem)
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse, **guarded)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    @app.get("/", response_class=HTMLResponse, **guarded)
    def overview() -> str:
        return pages.overview_page(store)

    @app.get("/studies/{id}", response_class=HTMLResponse, **guarded)
    def study(number: Annotated[int, fastapi.Path(alias="id")]) -> str:
        if (page := pages.study_page(store, number)) is None:
            raise HTTPException(404, "there is no such study")
        return page

    @app.get("/login", response_class=HTMLResponse)
    async def sign_in_form() -> str:
        return pages.sign_in_page()

    @app.post("/login", status_code=303, response_class=HTMLResponse, responses={401: {}})
    async def sign_in(request: Request) -> Response:
        """Takes a form whose field `token` holds either of the daemon's tokens, and sets a read-only session cookie."""
        form = parse_qs((await request.body()).decode(errors="replace"))
        if tokens.access_of(form.get("token", [""])[0].strip()) is None:
            return HTMLResponse(
                pages.sign_in_page("That is not one of this daemon's tokens."), 401, {"WWW-Authenticate": "Bearer"}
            )
        response = RedirectResponse("/", 303)
        secure = request.url.scheme == "https"
        response.set_cookie(COOKIE, tokens.new_cookie(), SESSION_S, httponly=True, samesite="strict", secure=secure)
        return response

    return app


def _problem(status: int, detail: str) -> Response:
    """The detail may quote a request, and JSON can hold half of a surrogate pair, which UTF-8 cannot encode."""
    return JSONResponse({"detail": detail[:1000].encode(errors="replace").decode()}, status)
