"""Prints an SPDX 2.3 document that names what is linked into each of the given selftest files."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import subprocess
import time
import uuid
from pathlib import Path
from typing import NamedTuple

CUDA_LICENCE = "LicenseRef-NVIDIA-CUDA"
GCC_LICENCE = "GPL-3.0-or-later WITH GCC-exception-3.1"
NVIDIA, FSF = "Organization: NVIDIA Corporation", "Organization: Free Software Foundation"


class Part(NamedTuple):
    name: str
    version_of: str  # a line of `selftest --version`, or one of this program's options
    supplier: str
    licence: str
    comment: str


PARTS = (
    Part("NCCL", "NCCL", NVIDIA, "BSD-3-Clause AND Apache-2.0", "With only the collectives that are called."),
    Part("cuBLASLt", "cuBLASLt", NVIDIA, CUDA_LICENCE, "The static archive."),
    Part("cudart", "CUDA", NVIDIA, CUDA_LICENCE, "The CUDA runtime."),
    Part("culibos", "CUDA", NVIDIA, CUDA_LICENCE, "What CUDA's static archives need of the system."),
    Part("glibc", "glibc", FSF, "LGPL-2.1-or-later", "In the supervisor. The worker loads the host's."),
    Part("libstdc++", "libstdc++", FSF, GCC_LICENCE, "In the worker, for NVIDIA's libraries."),
    Part("libgcc", "libgcc", FSF, GCC_LICENCE, "In the worker. The supervisor has the compiler's own."),
)


def _id(name: str) -> str:
    return "SPDXRef-" + re.sub(r"[^A-Za-z0-9.]", "-", name.replace("+", "x"))


def _package(name: str, version: str, licence: str, **more: object) -> dict[str, object]:
    return {
        "SPDXID": _id(name),
        "name": name,
        "versionInfo": version,
        "licenseDeclared": licence,
        "downloadLocation": "NOASSERTION",
        "filesAnalyzed": False,
        **more,
    }


def _relationship(owner: str, kind: str, other: str) -> dict[str, str]:
    return {"spdxElementId": _id(owner), "relationshipType": kind, "relatedSpdxElement": _id(other)}


def _sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def document(files: list[Path], of_the_compiler: dict[str, str], licences: Path) -> dict[str, object]:
    notices = {path.name: path.read_text("utf-8", "replace") for path in licences.iterdir()}
    packages: dict[str, dict[str, object]] = {}
    relationships, sums = [], ""
    for file in files:
        printed = subprocess.check_output([file, "--version"], text=True)
        versions = dict(re.findall(r"^(\S+) (\d\S*)$", printed, re.M)) | of_the_compiler
        linked = [part for part in PARTS if part.version_of in versions]
        sums += (checksum := _sha256(file))
        packages[file.name] = _package(
            file.name,
            versions["selftest"],
            "MIT",
            licenseConcluded=" AND ".join(dict.fromkeys(["MIT", *(part.licence for part in linked)])),
            packageFileName=file.name,
            primaryPackagePurpose="APPLICATION",
            checksums=[{"algorithm": "SHA256", "checksumValue": checksum}],
            attributionTexts=[notices["selftest"]],
        )
        relationships.append(_relationship("DOCUMENT", "DESCRIBES", file.name))
        for part in linked:
            version = versions[part.version_of]
            packages[part.name] = _package(
                part.name, version, part.licence, supplier=part.supplier, comment=part.comment
            )
            relationships.append(_relationship(file.name, "STATIC_LINK", part.name))
    packages["NCCL"]["attributionTexts"] = [notices["nccl"]]
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(int(os.environ["SOURCE_DATE_EPOCH"])))
    return {
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": _id("DOCUMENT"),
        "name": files[0].name,
        "documentNamespace": uuid.uuid5(uuid.NAMESPACE_OID, sums).urn,
        "creationInfo": {"created": created, "creators": ["Tool: selftest-build.sh"]},
        "packages": list(packages.values()),
        "relationships": relationships,
        "hasExtractedLicensingInfos": [
            {"licenseId": CUDA_LICENCE, "name": "NVIDIA CUDA Toolkit", "extractedText": notices["cuda"]}
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--licences", required=True, type=Path, help="the folder with their texts")
    names = [part.version_of for part in PARTS if part.supplier == FSF]
    for name in names:
        parser.add_argument(f"--{name}", required=True, metavar="VERSION")
    options = parser.parse_args()
    versions = {name: getattr(options, name) for name in names}
    print(json.dumps(document(options.files, versions, options.licences), indent=1))


if __name__ == "__main__":
    main()
