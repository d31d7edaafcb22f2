"""The web application: the API, the pages, metrics and the sign-in, behind one guard."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qs

import fastapi
from fastapi import FastAPI, HTTPException, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBearer
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tuner.service import api, pages
from tuner.service.config import Config
from tuner.service.guard import COOKIE, Guard
from tuner.service.tokens import SESSION_S, Tokens
from tuner.store.errors import DamageError, StoreError
from tuner.store.jobs import Jobs, State
from tuner.store.trials import Outcome, TrialLog
from tuner.variants.errors import BuildError, InputError, MachineError


class Metrics(Collector):
    """Read from the store at each scrape, so they survive a restart and count every process's work."""

    def __init__(self, store: Path) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        jobs, outcomes = _unless_damaged(Jobs(self._store).counts), _unless_damaged(TrialLog(self._store).outcomes)
        if jobs is not None:
            by_state = GaugeMetricFamily("tuner_jobs", "Jobs in each state", labels=["state"])
            for state in State:
                by_state.add_metric([state], jobs.get(state, 0))
            yield by_state
        if outcomes is not None:
            by_outcome = CounterMetricFamily("tuner_trials", "Trials with each outcome", labels=["outcome"])
            for outcome in Outcome:
                by_outcome.add_metric([outcome], outcomes.get(outcome, 0))
            yield by_outcome
        yield GaugeMetricFamily("tuner_queue_readable", "0 if the jobs cannot be counted", jobs is not None)
        yield GaugeMetricFamily("tuner_trial_log_readable", "0 if the trials cannot be counted", outcomes is not None)
        table, problem = pages.current_table(self._store)
        yield GaugeMetricFamily("tuner_table_readable", "0 if the current table is damaged", not problem)
        yield GaugeMetricFamily("tuner_release", "The current release, or 0", table.release or 0)
        yield GaugeMetricFamily("tuner_rows", "Rows in the current release", len(table.rows))
        if night := pages.last_night(self._store):
            started = datetime.fromisoformat(night["started"]).timestamp()
            yield GaugeMetricFamily("tuner_night_started_seconds", "When the last nightly run began", started)
            yield GaugeMetricFamily(
                "tuner_night_failed", "1 if the last nightly run failed", night["status"] == "failed"
            )


def _unless_damaged(count: Callable[[], dict[str, int]]) -> dict[str, int] | None:
    try:
        return count()
    except DamageError:
        return None


def make_app(store: Path, config: Config, tokens: Tokens, runner_problem: Callable[[], str | None]) -> FastAPI:
    # The interactive documentation would load scripts from the network.
    app = FastAPI(title="variant-tuner", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, tokens=tokens)
    # The guard does the checking. This only tells OpenAPI of it.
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
        """Takes a form with either token in `token`."""
        form = parse_qs((await request.body()).decode(errors="replace"))
        if tokens.right_of(form.get("token", [""])[0].strip()) is None:
            return HTMLResponse(
                pages.sign_in_page("That is not one of this daemon's tokens."), 401, {"WWW-Authenticate": "Bearer"}
            )
        response = RedirectResponse("/", 303)
        secure = request.url.scheme == "https"
        response.set_cookie(COOKIE, tokens.cookie(), SESSION_S, httponly=True, samesite="strict", secure=secure)
        return response

    return app


def _problem(status: int, detail: str) -> Response:
    """JSON can smuggle in half a surrogate pair, which UTF-8 cannot carry back."""
    return JSONResponse({"detail": detail[:1000].encode(errors="replace").decode()}, status)
