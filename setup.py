"""`pip install .` gives the dettrain package with its own copy of libdettrain, for scripts that
also run outside dettrain. It needs a C compiler and the headers of jansson and xxHash.
"""

import glob
import re
import shlex
import subprocess
from pathlib import Path

from setuptools import Extension, setup  # type: ignore[import-untyped, unused-ignore]
from setuptools.command.build_ext import build_ext  # type: ignore[import-untyped, unused-ignore]


class BuildLibrary(build_ext):  # type: ignore[misc, unused-ignore]
    """The library is for ctypes, so its name has no tag of a Python version."""

    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"


def flags(*arguments: str) -> list[str]:
    try:
        return shlex.split(subprocess.check_output(["pkg-config", *arguments], text=True))
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(
            "dettrain needs pkg-config, and the headers of jansson and xxHash"
        ) from None


library = Extension(
    "dettrain.libdettrain",
    sorted(file for part in ("client", "format", "util") for file in glob.glob(f"src/{part}/*.c")),
    include_dirs=["src", "src/include"],
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=["-std=gnu11", "-pthread", *flags("--cflags", "jansson", "libxxhash")],
    extra_link_args=[
        *("-pthread", "-lm", "-ldl", "-Wl,--version-script=src/client/exports.map"),
        *flags("--libs", "jansson"),
    ],
)

setup(
    name="dettrain",
    version=re.findall(r"AC_INIT\(\[dettrain\], \[(.*?)\]", Path("configure.ac").read_text())[0],
    description="Reports, checkpoints and stops for training scripts that dettrain runs",
    license="Apache-2.0",
    python_requires=">=3.9",
    packages=["dettrain"],
    package_dir={"dettrain": "src/python/dettrain"},
    package_data={"dettrain": ["py.typed"]},
    ext_modules=[library],
    cmdclass={"build_ext": BuildLibrary},
    options={"build": {"build_base": "build/pip"}},
)
