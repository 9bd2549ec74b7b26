"""Copies the licences of the libraries that are compiled into a package, from the conda packages that supply them."""

import argparse
import json
import shutil
from pathlib import Path

LIBRARIES = {
    "spdlog": "spdlog",
    "fmt": "fmt",
    "cuda-runtime": "cuda-cudart-static_linux-64",
    "cccl": "cuda-cccl_linux-64",
    "nvtx": "cuda-nvtx-dev",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a conda environment whose packages are still in the cache")
    parser.add_argument("folder", type=Path, help="a new folder, which appears only once it is whole")
    options = parser.parse_args()
    records = [json.loads(path.read_text()) for path in options.environment.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}
    partial = options.folder.with_suffix(".partial")
    for library, name in LIBRARIES.items():
        package = packages[name]
        licences = Path(package["extracted_package_dir"], "info", "licenses")
        shutil.copytree(licences, partial / f"{library}-{package['version']}")
    # GCC's packages install theirs, which covers libstdc++ and libgcc.
    compiler = packages["gcc_impl_linux-64"]
    shutil.copytree(options.environment / "share/licenses/gcc", partial / f"gcc-runtime-{compiler['version']}")
    partial.rename(options.folder)


if __name__ == "__main__":
    main()
