"""A Ray cluster of two nodes on loopback, each with its own cache. It obeys lines on standard input."""

import os
import sys

from tuner.search.cluster.ray_session import LOOPBACK, confine_to_loopback, environment


def main(*caches):
    os.environ.update(LOOPBACK)
    confine_to_loopback()
    from ray.cluster_utils import Cluster

    quick = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 1000, "health_check_failure_threshold": 3}
    cluster, nodes = Cluster(), []
    for cache in caches:
        head = {} if nodes else {"include_dashboard": False, "_system_config": quick}
        with environment({"TUNER_CACHE": cache}):
            nodes.append(cluster.add_node(num_cpus=1, resources={"TPU": 0}, node_ip_address="127.0.0.1", **head))
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(nodes.pop(), allow_graceful=False)
    cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
