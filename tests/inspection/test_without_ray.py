"""The commands that search nothing run where Ray cannot even be imported."""

from tests.support.commands import python
from tests.support.parts import PACKED, row_for
from tests.support.searches import asking_for
from tuner.store.releases import Releases

COMMANDS = """
import contextlib, io, sys
from tuner.cli import main
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as said:
        main(command.split())
    print(said.getvalue().count("packed"), said.getvalue().count("unchecked"), "none failed" in said.getvalue())
"""


def without_ray(folder, monkeypatch, *commands):
    (folder / "ray.py").write_text("import os\nos.abort()")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    return [line.split() for line in python(COMMANDS, *commands).splitlines()]


def test_check_needs_no_ray_and_does_not_wait_for_the_device(tmp_path, monkeypatch):
    with asking_for("cpu") as other:
        other.stdout.readline()
        assert without_ray(tmp_path, monkeypatch, f"check --device cpu --shape 2x9 --variant {PACKED}") == [
            ["1", "0", "True"]
        ]


def test_bench_profile_and_verify_need_no_ray(store, tmp_path, monkeypatch):
    Releases(store).publish([row_for("2x9", threads=1)])
    options = "--device cpu --threads 1 --json"
    said = without_ray(
        tmp_path, monkeypatch, f"bench --shape 2x9 {options}", f"profile --shape 2x9 {options}", f"verify {options}"
    )
    assert [(int(named) > 0, int(unchecked)) for named, unchecked, _ in said] == [(True, 0)] * 3
