"""A search as the job queue stores it. The API writes it, and the job's process reads it back."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tuner.service.config import DeviceName
from tuner.store.errors import StoreError
from tuner.store.jobs import IMPLIED_DTYPE, Job
from tuner.values import Accuracy


class SearchJob(BaseModel):
    model_config = ConfigDict(strict=True)

    op: str  # the name of a built-in op
    dtype: str = IMPLIED_DTYPE
    ranges: list[str] = []  # each as it is typed
    shapes: list[str]  # each as canonical JSON
    accuracy: Accuracy
    device: DeviceName
    trials: int | None = Field(ge=1)
    budget_s: float | None = Field(gt=0)

    @classmethod
    def stored_in(cls, job: Job) -> Self:
        try:
            if (search := cls.model_validate(job.request)).shapes or search.ranges:
                return search
            causes = ["shapes: there is none, and no range"]
        except ValidationError as error:
            causes = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        raise StoreError(f"the job's request is damaged: {'; '.join(causes)}")
