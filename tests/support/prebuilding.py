"""Builds what the selected tests need before any of them runs, as one ninja graph that uses every core.

A test's parameters say what it needs. One that is marked `builds` loads its `variant` on its `device`, or on the device
that the mark names. For anything else, give the mark `recipes`, a function from the test's parameters to its recipes.
"""

import contextlib

from tuner.variants.build.ninja import build_libraries
from tuner.variants.build.recipe import recipe_for
from tuner.variants.errors import BuildError, MachineError
from tuner.variants.load.devices import open_device


def prebuild(items):
    """Whatever fails here fails again in its test, which reports it."""
    recipes = []
    for item in items:
        with contextlib.suppress(Exception):
            recipes += [recipe for recipe in needed_by(item) if recipe.files]
    with contextlib.suppress(BuildError, MachineError):
        build_libraries(recipes)


def needed_by(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    for mark in item.iter_markers("builds"):
        given = {**parameters, **mark.kwargs}
        if "recipes" in given:
            yield from given["recipes"](**parameters)
        else:
            yield recipe_for(given["variant"], open_device(given["device"]).target)
