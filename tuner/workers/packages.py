"""What tuning needs of the installed packages. Nothing here imports them."""

import importlib.util

# A serving install has none of these: see docs/installing.md.
TUNING_PACKAGES = ("ray", "optuna", "scipy", "threadpoolctl")
# Keeping Ray on loopback relies on its private parts, and has been traced with these versions: see CONTRIBUTING.md.
CONFINABLE_RAYS = ("2.55", "2.56", "2.57", "2.58", "2.59", "2.60", "2.61")


def require_tuning_packages() -> None:
    """Raises at once what importing them would raise later, perhaps after a long recording."""
    for name in TUNING_PACKAGES:
        if importlib.util.find_spec(name) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def why_ray_is_not_confinable(version: str) -> str | None:
    if ".".join(version.split(".")[:2]) in CONFINABLE_RAYS:
        return None
    return (
        f"Ray {version} may contact other hosts, so it is not started: install a version from {CONFINABLE_RAYS[0]} to "
        f"{CONFINABLE_RAYS[-1]}, or join a cluster with --ray-address"
    )
