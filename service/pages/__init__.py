"""Renders the daemon's live pages, and the report, which is the same content in one file.

They are HTML with inline SVG. They have no scripts, and load nothing from the network.
"""

import time
from http import HTTPStatus
from pathlib import Path

import jinja2
from markupsafe import Markup

from tuner import formatting
from tuner.service.pages.jobs import Activity
from tuner.service.pages.orders import speedups
from tuner.service.pages.overview import Overview
from tuner.service.pages.studies import numbered_study
from tuner.service.pages.tables import current_table
from tuner.store.advice import command_for
from tuner.store.database import timestamp
from tuner.store.files import write_atomically

PROGRESS_ROUTE = "/progress"
REFRESH_S = 3  # how often the line about the running job is fetched

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "time": formatting.time_text,
    "shape": formatting.shape_text,
    "first_line": formatting.first_line,
    "count": formatting.count,
    "op": lambda each: f"{each.op} in {each.dtype}",
    "device": lambda each: formatting.device_text(each.device_name, each.threads),
    "detail": lambda job: formatting.job_detail(vars(job)),
    # A line may break after each comma.
    "brief": lambda variant: Markup(",<wbr>").join(formatting.variant_text(variant).split(",")),
    "speedups": speedups,
    "percent": "{:.0%}".format,
    "times": "{:.2f}×".format,
}
_templates.globals |= {"progress_route": PROGRESS_ROUTE, "refresh_s": REFRESH_S}


def sign_in_page(destination: str, problem: str = "", *, framed: bool = False) -> str:
    """Signing in leads to the `destination`. If it is `framed`, the page is one line for the bar of another page."""
    template = "progress.html" if framed else "sign_in.html"
    return _render(template, destination=destination, problem=problem, activity=None)


def problem_page(status: int, detail: str) -> str:
    return _render("problem.html", status=status, phrase=HTTPStatus(status).phrase, detail=detail)


def overview_page(store: Path, op: str | None = None, night_work: str = "") -> str:
    """With `op`, it lists only the rows and studies of that op. `night_work` says what a night would tune."""
    view = Overview(store, live=True, op=op, night_work=night_work)
    return _render("overview.html", store, view=view, live=True, release=view.table.release)


def study_page(store: Path, number: int) -> str | None:
    table, problem = current_table(store)
    if (study := numbered_study(store, number, table)) is None:
        return None
    return _render("study.html", store, study=study, live=True, release=table.release, table_problem=problem)


def progress_page(store: Path, night_work: str, shown_release: int) -> str:
    """One line for the bar of the other pages. Only this line refreshes, so a watcher costs a timing very little."""
    release = current_table(store)[0].release or 0
    newer = release if release > shown_release else None
    return _render("progress.html", activity=Activity(store, night_work), newer_release=newer)


def write_report(store: Path, path: Path) -> None:
    page = _render("overview.html", store, view=Overview(store, live=False), live=False)
    write_atomically(path, page.encode())


def _render(template: str, store: Path | None = None, **values: object) -> str:
    """A message may quote a request or a file name, with characters that UTF-8 cannot encode."""
    if store is not None:
        values["command"] = lambda *words: Markup('<code class="command">{}</code>').format(command_for(store, *words))
    values |= {"now": timestamp(), "stamp": time.time_ns()}
    return _templates.get_template(template).render(**values).encode(errors="replace").decode()
