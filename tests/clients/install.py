"""Builds the binaries, and installs each client at a pinned version under target/clients."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from programs import CheckError, run, tool

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOME = (ROOT / "target" / "clients").resolve()

PYTHON_SDK = ["azure-mgmt-compute==39.1.0", "azure-mgmt-network==33.2.0", "azure-core==1.41.0"]
AZ_VERSION = "2.91.0"
TOFU = ["opentofu=1.11.5", "terraform-provider-azurerm=4.74.0"]
ANSIBLE = ["ansible==12.3.0"]
DEBIAN_GOPATH = Path("/usr/share/gocode")
PIP_INSTALL = ["install", "--no-compile", "--disable-pip-version-check"]


@dataclass(frozen=True)
class Binaries:
    armcache: Path
    simulator: Path


def build() -> Binaries:
    cargo = tool("cargo", "install Rust")
    targets = ["--bin", "armcache", "--example", "simulator"]
    output = run(cargo, "build", *targets, "--message-format=json-render-diagnostics", cwd=ROOT)
    messages = map(json.loads, output.splitlines())
    built = {m["target"]["name"]: Path(m["executable"]) for m in messages if m.get("executable")}
    return Binaries(built["armcache"], built["simulator"])


def python_sdk() -> Path:
    return _once("python", PYTHON_SDK, _pip) / "bin" / "python"


def az() -> Path:
    """Returns the folder that holds `az`."""
    return _once("az", [f"azure-cli=={AZ_VERSION}"], _pip) / "bin"


def tofu() -> Path:
    """Returns the folder that holds `bin/tofu` and `plugins`."""
    return _once("tofu", TOFU, _conda)


def ansible() -> Path:
    """Returns the folder that holds `ansible-inventory`."""
    return _once("ansible", ANSIBLE, _pip_with_azure_collection) / "bin"


def prometheus() -> str:
    return tool("prometheus", "install the Debian package prometheus")


def go_program() -> Path:
    packages = "install the Debian packages golang-go and golang-github-azure-azure-sdk-for-go-dev"
    go = tool("go", packages)
    if not (DEBIAN_GOPATH / "src/github.com/Azure/azure-sdk-for-go").is_dir():
        raise CheckError(f"the Azure SDK for Go is missing: {packages}")
    offline = {"GO111MODULE": "off", "GOPROXY": "off", "GOFLAGS": "", "CGO_ENABLED": "0"}
    places = {"GOPATH": str(DEBIAN_GOPATH), "GOCACHE": str(HOME / "go-cache")}
    program = HOME / "go-sdk"
    run(go, "build", "-o", program, HERE / "go" / "main.go", env=os.environ | offline | places)
    return program


def _once(name: str, packages: list[str], install: Callable[[Path, list[str]], None]) -> Path:
    folder = HOME / name
    receipt = HOME / f"{name}.installed"
    # Installed scripts name their folder, so a copy of target/ must install again.
    wanted = "\n".join([str(folder), *packages])
    if not (folder.exists() and receipt.exists() and receipt.read_text() == wanted):
        print(f"installing {' '.join(packages)}", file=sys.stderr)
        HOME.mkdir(parents=True, exist_ok=True)
        install(folder, packages)
        receipt.write_text(wanted)
    return folder


def _pip(folder: Path, packages: list[str]) -> None:
    run(sys.executable, "-m", "venv", "--clear", folder)
    run(folder / "bin" / "pip", *PIP_INSTALL, *packages)


def _pip_with_azure_collection(folder: Path, packages: list[str]) -> None:
    _pip(folder, packages)
    collection = "lib/*/site-packages/ansible_collections/azure/azcollection"
    [requirements] = folder.glob(f"{collection}/requirements.txt")
    run(folder / "bin" / "pip", *PIP_INSTALL, "--requirement", requirements)


def _conda(folder: Path, packages: list[str]) -> None:
    micromamba = tool("micromamba", "install it; OpenTofu and azurerm come from conda-forge")
    run(micromamba, "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)
