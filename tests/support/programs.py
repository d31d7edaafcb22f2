"""A variant and a `main` as one program, for a sanitizer or another processor."""

from tests.support.build_cache import kept
from tests.support.commands import run
from tuner.variants.build.recipe import TRANSLATION_UNIT
from tuner.variants.build.toolchain import find_cxx

SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
FOR_ARM = ("aarch64-linux-gnu-g++", "-static")


def program(recipe, main, folder, *flags, compiler=None):
    command = [*(compiler or find_cxx().command), *recipe.flags, *flags, "-I.", TRANSLATION_UNIT, "main.cpp"]
    path, text = folder / "a.out", main.read_text()

    def make():
        recipe.write(folder)
        (folder / "main.cpp").write_text(text)
        run(command, cwd=folder)
        return path.read_bytes()

    path.write_bytes(kept(make, command, run([command[0], "--version"]).stdout, recipe.digest, text))
    path.chmod(0o700)
    return path
