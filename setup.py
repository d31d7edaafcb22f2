"""Builds the native route cache. Without a compiler the package still installs, and Python serves every call."""

import zlib
from pathlib import Path

from setuptools import Extension, setup

FOLDER = Path("tuner/variants/load/native")
SOURCES = sorted([*FOLDER.glob("*.h"), *FOLDER.glob("*.cpp")])

setup(
    ext_modules=[
        Extension(
            "tuner.variants.load.native._routes",
            [str(FOLDER / "routes.cpp")],
            depends=list(map(str, SOURCES)),
            define_macros=[("TUNER_SOURCES", str(zlib.crc32(b"".join(map(Path.read_bytes, SOURCES)))))],
            extra_compile_args=["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", "-fno-plt", "-ffp-contract=fast"],
            libraries=["dl", "pthread"],
            optional=True,
        )
    ]
)
