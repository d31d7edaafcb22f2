"""Ray's real autoscaler, with the provider that Ray has for tests, which starts each node as a local process."""

import json
import secrets
import sys

import pytest

from tests.deploy.parts import run_isolated
from tests.support.own_ops import write_op
from tuner.store.releases import Releases

HEAD_ID = "f" * 51 + "00000"  # which that provider expects
NO_TPU = {"TPU": 0, "object_store_memory": 80 << 20}
CONFIG = {
    "cluster_name": "test",
    "max_workers": 4,
    "idle_timeout_minutes": 5,
    # Ray's wheel lacks the defaults of the type fake_multinode, so its class is named, and every key is given.
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        **dict.fromkeys(("launch_multiple", "disable_node_updaters", "disable_launch_config_check"), True),
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpus": {"resources": {"CPU": 1, "GPU": 1, **NO_TPU}, "node_config": {}, "min_workers": 0, "max_workers": 4},
    },
    **{key: {} for key in ("auth", "file_mounts", "docker")},
    **{f"{key}_commands": [] for key in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{key}_start_ray_commands": [] for key in ("head", "worker")},
    "cluster_synced_files": [],
}


@pytest.mark.full
def test_a_cluster_that_is_scaled_to_zero_gets_one_node_for_one_shape(store, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(CONFIG))
    op = write_op(tmp_path / "op", ("(32, 128, 2048)", "(2048,)"))
    script = f"""
        trap 'tail -n 40 $RAY_TMPDIR/ray/session_latest/logs/monitor.* >autoscaler.log' EXIT
        RAY_CLOUD_INSTANCE_ID={HEAD_ID} RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD_ID} ray start --head --num-cpus=0 \\
            --object-store-memory=80000000 --include-dashboard=false --autoscaling-config=cluster.json
        {sys.executable} -m tests.workers.ray.declared_main search --ray-address 127.0.0.1:6379 --op {op} \\
            --shape 3x8 --budget 3m
        echo "$(cat /proc/[0-9]*/comm 2>/dev/null | grep -cx raylet) nodes"
    """
    autoscaler = {"RAY_FAKE_CLUSTER": 1, "RAY_enable_autoscaler_v2": 1, "AUTOSCALER_UPDATE_INTERVAL_S": 1}
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    said = run_isolated(script, tmp_path, GPU_MODEL="Emulated", **autoscaler, **token)
    assert ([row.device_name for row in Releases(store).current().rows], said.splitlines()[-1]) == (
        ["Emulated"],
        "2 nodes",
    )
