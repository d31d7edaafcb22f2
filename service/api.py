"""The routes under /v1. A request has no field that could name a file, a plug-in or a compiler flag."""

import functools
import hashlib
import re
import secrets
import threading
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import fastapi
from fastapi import APIRouter, Header, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from tuner.formatting import seconds_of
from tuner.measure.preflight import require_fit_here
from tuner.search.defaults import budget_for
from tuner.search.run import device_type_of, first_shapes
from tuner.service.config import Config, DeviceName
from tuner.service.search_job import SearchJob
from tuner.store.files import TABLE_NAME, version_of
from tuner.store.jobs import MOST_QUEUED, Job, Jobs, State
from tuner.store.rows import read_bytes
from tuner.store.table import decode
from tuner.store.uploads import Total, Uploads
from tuner.store.workloads import MOST_UPLOADED
from tuner.values import Accuracy
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import DEFAULT_OP, may_be_shared
from tuner.variants.ops.registry import BY_NAME, get_op
from tuner.variants.spec.precision import DEFAULT_PRECISION, dtype_name
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.shape_range import ShapeRange, parse_shape_or_range

MOST_JOB_SHAPES = 100
MOST_TRIALS = 10_000  # for each shape
LONGEST_BUDGET_S = 24 * 3600  # for each shape
PARQUET = "application/vnd.apache.parquet"

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_:.-]{1,64}$")]
ShapeText = Annotated[str, Field(max_length=100, examples=["8x2048"])]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class JobRequest(RequestBody):
    shapes: list[ShapeText] = Field(min_length=1, max_length=MOST_JOB_SHAPES)
    trials: int | None = Field(
        None, ge=1, le=MOST_TRIALS, strict=True, description="For each shape; by default, until more no longer pay"
    )
    budget: Annotated[str, Field(max_length=30)] | float | None = Field(
        None, description="The time for each shape, as seconds or as text such as 90s"
    )
    op: Word = DEFAULT_OP
    dtype: Word = DEFAULT_PRECISION.name
    accuracy: Accuracy = "strict"
    device: DeviceName | None = Field(None, description="By default, the first device in the daemon's configuration")


class UploadedUse(RequestBody):
    shape: ShapeText
    op: Word = DEFAULT_OP
    dtype: Word = DEFAULT_PRECISION.name
    device: Word | None = None
    match: Literal["exact", "nearest", "fallback"] = "fallback"
    calls: int = Field(1, ge=0, le=10**15)
    time_us: float = Field(0, ge=0, le=1e18)


class Upload(RequestBody):
    id: Word | None = Field(None, description="An upload replaces an earlier one that has the same id")
    uses: list[UploadedUse] = Field(max_length=MOST_UPLOADED)


class Problem(BaseModel):
    detail: str


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Tells OpenAPI that a route may answer with these error statuses."""
    return {status: {"model": Problem} for status in statuses}


@functools.lru_cache(1)
def _checked_table(path: Path, version: object) -> tuple[bytes, dict[str, str]]:
    """The table's bytes and their HTTP headers. It is read once for each `version`, however many clients ask."""
    content = read_bytes(path)
    release = decode(content, str(path)).release
    return content, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Tuner-Release": str(release or 0)}


def routes(store: Path, config: Config) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=problems(400, 401, 403, 413, 422, 503))
    jobs, table_path, reading = Jobs(store), store / TABLE_NAME, threading.Lock()

    def find_job(number: str) -> Job:
        job = jobs.get(int(number)) if re.fullmatch(r"[0-9]{1,18}", number) else None
        if job is None:
            raise HTTPException(404, "there is no such job")
        return job

    @router.post("/jobs", status_code=202, responses=problems(429))
    def submit_job(request: JobRequest, response: Response) -> Job:
        job = jobs.add("search", _search_job(request, config).model_dump())
        if job is None:
            raise HTTPException(429, f"{MOST_QUEUED} jobs are waiting already", {"Retry-After": "60"})
        response.headers["Location"] = f"/v1/jobs/{job.id}"
        return job

    @router.get("/jobs")
    def list_jobs(limit: Annotated[int, Query(ge=1, le=200)] = 50) -> dict[str, list[Job]]:
        """Lists the latest jobs first, without their results."""
        return {"jobs": [replace(job, result=None) for job in jobs.latest(limit)]}

    @router.get("/jobs/{id}", responses=problems(404))
    def get_job(number: Annotated[str, fastapi.Path(alias="id", examples=["1"])]) -> Job:
        return find_job(number)

    @router.delete("/jobs/{id}", responses=problems(404, 409))
    def cancel_job(number: Annotated[str, fastapi.Path(alias="id", examples=["1"])]) -> Job:
        """Cancels a job. The trials that it has finished are kept."""
        jobs.finish(find_job(number).id, State.CANCELLED)
        if (job := find_job(number)).state is not State.CANCELLED:
            raise HTTPException(409, f"the job has already ended as {job.state}")
        return job

    @router.get(
        "/dispatch", response_class=Response, responses={200: {"content": {PARQUET: {}}}, 304: {}, **problems(404)}
    )
    def get_table(if_none_match: Annotated[str, Header()] = "") -> Response:
        """The current release. Its ETag is its SHA-256."""
        if (version := version_of(table_path)) is None:
            raise HTTPException(404, "nothing is published yet", {"X-Tuner-Release": "none"})
        with reading:
            content, headers = _checked_table(table_path, version)
        client_tags = {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}
        if headers["ETag"] in client_tags or "*" in client_tags:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=PARQUET)

    @router.post("/workloads")
    def upload_workload(upload: Upload) -> dict[str, int]:
        uses = [
            (Total(use.op, dtype_name(use.dtype), use.device or "", shape.key, use.match, use.time_us), use.calls)
            for use in upload.uses
            if (shape := _shape_of(use, config)) is not None
        ]
        Uploads(store).replace(upload.id or secrets.token_hex(8), uses)
        return {"uses": len(uses)}

    return router


def _shape_of(use: UploadedUse, config: Config) -> Shape | None:
    """Returns None for a call to an op that only the uploading program knows.

    Such an op, or a configured op, may have the name of a built-in op. Then the axes tell them apart.
    """
    for op in (*config.tuned_ops, *BY_NAME.get(use.op, ())):
        if op.name == use.op:
            try:
                return Shape.parse(op.axes, use.shape)
            except InputError:
                if not may_be_shared(use.op):
                    raise
    return None


def _search_job(request: JobRequest, config: Config) -> SearchJob:
    """Fills in the defaults, and refuses a search that could not run."""
    op, device = get_op(request.op, request.dtype), request.device or config.devices[0]
    wanted = dict.fromkeys(parse_shape_or_range(op.axes, text) for text in request.shapes)
    shapes = first_shapes(op, wanted)
    budget_s = budget_for(request.trials, None if request.budget is None else seconds_of(str(request.budget)))
    if (budget_s or 0) > LONGEST_BUDGET_S:
        raise InputError(f"the budget is over the limit of {LONGEST_BUDGET_S // 3600} h")
    if not config.ray_address and (device_type := device_type_of(device, None)):
        require_fit_here(op, shapes, device_type)
    return SearchJob(
        op=op.name,
        dtype=op.precision.name,
        shapes=[each.key.text for each in wanted if isinstance(each, Shape)],
        ranges=[str(each) for each in wanted if isinstance(each, ShapeRange)],
        accuracy=request.accuracy,
        device=device,
        trials=request.trials,
        budget_s=budget_s,
    )
