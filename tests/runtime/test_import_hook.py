from tests.support.commands import python


def test_a_function_runs_once_when_its_module_and_any_of_ours_that_imports_it_are_whole(tmp_path):
    (tmp_path / "ours.py").write_text("import awaited; print('ours')")
    (tmp_path / "awaited.py").write_text("print('awaited')")
    (tmp_path / "broken.py").write_text("1 / 0")
    code = """
import contextlib, importlib, sys, tuner
from tuner.runtime.import_hook import after_import
sys.path.append(sys.argv[1]), tuner.__path__.append(sys.argv[1])
for name in ("sys", "broken", "awaited"):
    after_import(name, lambda name=name: print("after", name))
with contextlib.suppress(ZeroDivisionError):
    import broken
import tuner.ours
importlib.reload(sys.modules["awaited"])
"""
    assert python(code, tmp_path).splitlines() == ["after sys", "awaited", "ours", "after awaited", "awaited"]
