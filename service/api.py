"""The routes under /v1. No request can name a file, a plug-in or a compiler flag: there is no field for one."""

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
from tuner.search.defaults import limits
from tuner.search.run import device_type_of
from tuner.service.config import Config
from tuner.store.jobs import MOST_QUEUED, Job, Jobs, State
from tuner.store.releases import Releases
from tuner.store.table import decode, read_bytes
from tuner.store.uploads import Uploads
from tuner.store.workloads import MOST_UPLOADED, Use
from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import DEFAULT_OP
from tuner.variants.ops.registry import OPS, get_op
from tuner.variants.spec.family import Accuracy
from tuner.variants.spec.shape import Shape

MOST_JOB_SHAPES, MOST_TRIALS, LONGEST_BUDGET_S = 100, 10_000, 24 * 3600
PARQUET = "application/vnd.apache.parquet"

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_:.-]{1,64}$")]
ShapeText = Annotated[str, Field(max_length=100, examples=["8x2048"])]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class JobRequest(Strict):
    shapes: list[ShapeText] = Field(min_length=1, max_length=MOST_JOB_SHAPES)
    trials: int | None = Field(None, ge=1, le=MOST_TRIALS, strict=True, description="for each shape")
    budget: Annotated[str, Field(max_length=30)] | float | None = Field(
        None, description="for each shape: seconds, or such as 90s"
    )
    op: Word = DEFAULT_OP
    dtype: Word = "float32"
    accuracy: Accuracy = "strict"
    device: Literal["auto", "cpu", "cuda"] | None = Field(
        None, description="default: the first that the daemon is set up for"
    )


class UploadedUse(Strict):
    shape: ShapeText
    op: Word = DEFAULT_OP
    dtype: Word = "float32"
    device: Word | None = None
    match: Literal["exact", "nearest", "fallback"] = "fallback"
    calls: int = Field(1, ge=0, le=10**15)
    time_us: float = Field(0, ge=0, le=1e18)


class Upload(Strict):
    id: Word | None = Field(None, description="an upload replaces an earlier one of the same id")
    uses: list[UploadedUse] = Field(max_length=MOST_UPLOADED)


class Problem(BaseModel):
    detail: str


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


class Published:
    """The current table, read and checked once for each release, however many clients ask."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._seen: object = None
        self._found = b"", {"": ""}

    def read(self) -> tuple[bytes, dict[str, str]] | None:
        with self._lock:
            if not self._path.exists():
                return None
            file = self._path.stat()
            if (identity := (file.st_ino, file.st_mtime_ns, file.st_size)) != self._seen:
                content = read_bytes(self._path)
                release = decode(content, str(self._path)).release
                self._found = (
                    content,
                    {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Tuner-Release": str(release or 0)},
                )
                self._seen = identity
            return self._found


def routes(store: Path, config: Config) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=problems(400, 401, 403, 413, 422, 503))
    jobs, published = Jobs(store), Published(Releases(store).current_path)

    def known(number: str) -> Job:
        if (job := jobs.get(int(number)) if re.fullmatch(r"[0-9]{1,18}", number) else None) is None:
            raise HTTPException(404, "there is no such job")
        return job

    @router.post("/jobs", status_code=202, responses=problems(429))
    def submit_job(request: JobRequest, response: Response) -> Job:
        if (job := jobs.add("search", _checked(request, config))) is None:
            raise HTTPException(429, f"{MOST_QUEUED} jobs are waiting already", {"Retry-After": "60"})
        response.headers["Location"] = f"/v1/jobs/{job.id}"
        return job

    @router.get("/jobs")
    def list_jobs(limit: Annotated[int, Query(ge=1, le=200)] = 50) -> dict[str, list[Job]]:
        """The latest first, without their results."""
        return {"jobs": [replace(job, result=None) for job in jobs.latest(limit)]}

    @router.get("/jobs/{id}", responses=problems(404))
    def get_job(number: Annotated[str, fastapi.Path(alias="id", examples=["1"])]) -> Job:
        return known(number)

    @router.delete("/jobs/{id}", responses=problems(404, 409))
    def cancel_job(number: Annotated[str, fastapi.Path(alias="id", examples=["1"])]) -> Job:
        """Its finished trials are kept."""
        jobs.finish(known(number).id, State.CANCELLED)
        if (job := known(number)).state is not State.CANCELLED:
            raise HTTPException(409, f"the job has already ended as {job.state}")
        return job

    @router.get(
        "/dispatch", response_class=Response, responses={200: {"content": {PARQUET: {}}}, 304: {}, **problems(404)}
    )
    def get_table(if_none_match: Annotated[str, Header()] = "") -> Response:
        """The current release. Its ETag is its SHA-256."""
        if (found := published.read()) is None:
            raise HTTPException(404, "nothing is published yet", {"X-Tuner-Release": "none"})
        content, headers = found
        if {headers["ETag"], "*"} & {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=PARQUET)

    @router.post("/workloads")
    def upload_workload(upload: Upload) -> dict[str, int]:
        ops = {op.name: op for op in (*OPS, config.op)}  # a program may call ops that only it knows
        uses = [
            Use(
                each.op,
                each.dtype,
                each.device or "",
                Shape.parse(ops[each.op].axes, each.shape).key,
                each.match,
                each.calls,
                each.time_us,
            )
            for each in upload.uses
            if each.op in ops
        ]
        Uploads(store).replace(upload.id or secrets.token_hex(8), uses)
        return {"uses": len(uses)}

    return router


def _checked(request: JobRequest, config: Config) -> dict[str, Any]:
    op, device = get_op(request.op, request.dtype), request.device or config.devices[0]
    shapes = dict.fromkeys(Shape.parse(op.axes, text) for text in request.shapes)
    trials, budget_s = limits(request.trials, None if request.budget is None else seconds_of(str(request.budget)))
    if (budget_s or 0) > LONGEST_BUDGET_S:
        raise InputError(f"the budget is over the limit of {LONGEST_BUDGET_S // 3600} h")
    if not config.ray_address and (device_type := device_type_of(device, None)):
        require_fit_here(op, shapes, device_type)
    keys = [shape.key for shape in shapes]
    return {
        "op": op.name,
        "shapes": keys,
        "accuracy": request.accuracy,
        "device": device,
        "trials": trials,
        "budget_s": budget_s,
    }
