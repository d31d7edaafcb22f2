"""Holds one device in Ray, as a placement group.

A device worker's process is replaced whenever a kernel crashes it. The reservation outlasts the process, so no other
job can take the device in between.
"""

from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tuner.workers.asking import Ask


class Reservation:
    """Ray ends it too when the search's process ends, however that happens."""

    def __init__(self, ask: Ask) -> None:
        self.ask = ask
        bundle = {"CPU": ask.cpus, "GPU": ask.gpus} if ask.gpus else {"CPU": ask.cpus}
        selector = [{"ray.io/node-id": f"!in({','.join(sorted(ask.avoided))})"}] if ask.avoided else []
        self._group = placement_group([bundle], bundle_label_selector=selector or None)

    def node_id(self) -> str | None:
        """The node that has granted it, or None while it waits."""
        entry = placement_group_table(self._group)
        return str(entry["bundles_to_node_id"][0]) if entry["state"] == "CREATED" else None

    def remote(self, actor_class: type) -> Any:
        strategy = PlacementGroupSchedulingStrategy(self._group, 0)
        return ray.remote(actor_class).options(scheduling_strategy=strategy, num_cpus=0, num_gpus=self.ask.gpus)

    def end(self) -> None:
        """Withdraws the request, or gives the device back and ends the actor on it."""
        remove_placement_group(self._group)
