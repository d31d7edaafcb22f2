from tuner.measure import post_mortem
from tuner.measure.post_mortem import PostMortem, oom_kills
from tuner.store.trials import Outcome


def test_a_system_with_no_vmstat_still_has_workers_and_causes(tmp_path, monkeypatch):
    monkeypatch.setattr(post_mortem, "_VMSTAT", tmp_path / "vmstat")
    assert PostMortem(tmp_path / "log", oom_kills()).cause_of_death().outcome is Outcome.LOST
    (tmp_path / "vmstat").write_text("pgfault 5\noom_kill 3\n")
    assert oom_kills() == 3
