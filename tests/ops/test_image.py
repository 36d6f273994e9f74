"""What can be known of the image and the sidecar without a container engine."""

import re
import shutil
import tempfile
import tomllib
import unittest
from pathlib import Path

import yaml
from programs import ARMCACHE, ROOT, run

DOCKERFILE = (ROOT / "Dockerfile").read_text()
PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
PATCH = (ROOT / "deploy/sidecar.yaml").read_text()
[SIDECAR] = yaml.safe_load(PATCH)["spec"]["template"]["spec"]["initContainers"]


def in_effect(flags, variables):
    """The settings of a container of the image."""
    env = dict(
        pair.split("=") for pair in re.search("^ENV (.*)", DOCKERFILE, re.MULTILINE)[1].split()
    )
    env["ARMCACHE_CONFIG"] = ROOT / "deploy/container.toml"
    return tomllib.loads(run(ARMCACHE, "check-config", *flags, env=env | variables))


class Image(unittest.TestCase):
    def test_build_context_holds_all_that_cargo_reads(self):
        context = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
            (context / name).parent.mkdir(exist_ok=True)
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, context / name)
            elif (ROOT / name).exists():
                shutil.copy(ROOT / name, context / name)
        run("cargo", "metadata", "--locked", "--no-deps", "--format-version=1", cwd=context)
        for source in (context / "src").rglob("*.rs"):
            for name in re.findall(r'include_(?:str|bytes)!\(\s*"(.*?)"', source.read_text()):
                self.assertTrue((source.parent / name).exists(), f".dockerignore hides {name}")

    def test_builder_has_the_rust_version_of_the_crate(self):
        self.assertIn(f"FROM rust:{PACKAGE['rust-version']}-", DOCKERFILE)

    def test_container_listens_on_its_exposed_ports_and_keeps_state_in_its_volume(self):
        config = in_effect([], {})
        ports = re.search("^EXPOSE (.*)", DOCKERFILE, re.MULTILINE)[1].split()
        self.assertEqual(
            [config["listen"], config["admin_listen"]], [f"0.0.0.0:{p}" for p in ports]
        )
        self.assertIn(f"VOLUME {config['state_dir']}\n", DOCKERFILE)


class Sidecar(unittest.TestCase):
    def test_sidecar_takes_tokens_on_loopback_only_and_is_probed_on_its_admin_port(self):
        variables = {variable["name"]: variable["value"] for variable in SIDECAR["env"]}
        config = in_effect(SIDECAR["args"][1:], variables)
        self.assertRegex(config["listen"], r"^127\.0\.0\.1:")
        for probe in ("startupProbe", "livenessProbe"):
            self.assertEqual(config["admin_listen"], f"0.0.0.0:{SIDECAR[probe]['httpGet']['port']}")
        self.assertEqual(run(ARMCACHE, "--version").split(), SIDECAR["image"].split(":"))

    def test_bare_image_name_is_never_pulled(self):
        self.assertEqual(SIDECAR["imagePullPolicy"], "Never")

    def test_connect_command_leads_to_the_sidecar(self):
        listen = in_effect(SIDECAR["args"][1:], {})["listen"]
        command = re.search("armcache (connect .*)", PATCH)[1].split()
        recipe = run(ARMCACHE, *command, env={})
        self.assertIn(f'"resourceManagerEndpoint": "http://{listen}/"', recipe)
        self.assertNotIn("ca.pem", recipe)
