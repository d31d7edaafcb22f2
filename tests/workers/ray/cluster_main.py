"""A Ray cluster on loopback whose head is given no work. This process is also another job that shares the cluster.

Each line of standard input names a method of Commands, with its arguments, in JSON. One line answers it.
"""

import io
import json
import os
import sys
import time

from tuner.workers.ray.session import LOOPBACK, confine_to_loopback, environment

QUICK = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 1000, "health_check_failure_threshold": 3}
SMALL = {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}


class Commands:
    def __init__(self):
        import ray
        from ray.cluster_utils import Cluster

        self._ray, self._cluster, self._nodes, self._held = ray, Cluster(), {}, []
        self._cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=QUICK, **SMALL)
        ray.init(self._cluster.address, log_to_driver=False, logging_level="ERROR")

    def address(self):
        return self._cluster.address

    def add(self, name, cpus, gpus, labels, variables):
        with environment(variables):
            self._nodes[name] = self._cluster.add_node(num_cpus=cpus, num_gpus=gpus, labels=labels, **SMALL)

    def kill(self, name):
        self._cluster.remove_node(self._nodes.pop(name), allow_graceful=False)

    def ask(self, cpus, gpus):
        """The other job asks for these, and keeps them once it has them."""

        class Holder:
            def gpus(self):
                return os.environ.get("CUDA_VISIBLE_DEVICES")

        holder = self._ray.remote(num_cpus=cpus, num_gpus=gpus)(Holder).remote()
        self._held.append((holder, holder.gpus.remote()))

    def granted(self):
        """The GPUs of each request of the other job that has been granted."""
        ready = [ticket for _, ticket in self._held if self._ray.wait([ticket], timeout=0)[0]]
        return self._ray.get(ready)

    def release(self):
        while self._held:
            self._ray.kill(self._held.pop()[0])

    def reservations(self):
        """The state of each placement group that has not ended. Only searches make them."""
        states = (entry["state"] for entry in self._ray.util.placement_group_table().values())
        return sorted(state for state in states if state != "REMOVED")

    def clear(self):
        self.release()
        while self._nodes:  # a node that says goodbye is known to be dead without a wait for missed health checks
            self._cluster.remove_node(self._nodes.popitem()[1], allow_graceful=True)
        while sum(node["Alive"] for node in self._ray.nodes()) > 1:
            time.sleep(0.1)

    def shut_down(self):
        self._ray.shutdown()
        self._cluster.shutdown()


def main():
    answers = sys.stdout
    sys.stdout = io.StringIO()  # Ray prints a page there for each node that is killed
    os.environ.update(LOOPBACK)
    confine_to_loopback()
    commands = Commands()
    try:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(getattr(commands, name)(*arguments)), file=answers, flush=True)
    finally:
        commands.shut_down()


if __name__ == "__main__":
    main()
