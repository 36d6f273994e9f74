"""Lints and renders the chart, and gives the binary what a pod would get."""

import json
import re
import shlex
import shutil
import tempfile
import tomllib
import unittest
from pathlib import Path

import yaml
from programs import ARMCACHE, ROOT, run

CHART = ROOT / "deploy/helm/armcache"
SECRET = {"tls": {"secretName": "given"}}
ISSUER = {"tls": {"certManager": {"issuerRef": {"name": "private", "kind": "ClusterIssuer"}}}}
REDIS = {"redis": {"secretName": "store"}}
SECRETS = {("store", "url"): "redis://:password@127.0.0.1:6379", ("admin", "token"): "a-token"}

VALUE_SETS = {
    "least": SECRET,
    "shadow": SECRET | {"config": {"shadow": True, "inventory": None}},
    "replicas": ISSUER
    | REDIS
    | {
        "replicas": 3,
        "adminToken": {"secretName": "admin"},
        "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    },
    "same name": ISSUER
    | {
        "sameName": True,
        "service": {"clusterIP": "10.0.0.20"},
        "config": {"cloud": "china", "tunnel_hosts": ["graph.test"]},
    },
    "pod network": SECRET
    | REDIS
    | {
        "replicas": 2,
        "hostNetwork": False,
        "dnsPolicy": "ClusterFirst",
        "bindAddress": "[::]",
        "tolerations": [],
        "podDisruptionBudget": {"enabled": False},
        "podLabels": {"team": "platform"},
        "extraEnv": [{"name": "NO_PROXY", "value": "store.test"}],
        "extraVolumes": [{"name": "roots", "configMap": {"name": "roots"}}],
        "extraVolumeMounts": [{"name": "roots", "mountPath": "/etc/roots"}],
    },
    "tuned": SECRET
    | {
        "preStopSeconds": 10,
        "config": {
            "ttl": {"compute": "10s", "types": {"Microsoft.Compute/disks": "2s"}},
            "cache": {"max_size": "1.5 GiB"},
            "limits": {"drain_timeout": "2m 30s", "connections": 2_000_000},
            "quota": {"principal": {"capacity": 100, "per_minute": 600}},
            "rules": [{"principal": 'a "quoted"\nname: {{ x }}', "max_ttl": "0s"}],
        },
    },
}

REFUSALS = [
    (SECRET | {"replicas": 2}, "more than one needs redis.secretName"),
    ({}, "give either tls.secretName or"),
    ({"tls": SECRET["tls"] | ISSUER["tls"]}, "give either tls.secretName or"),
    (SECRET | REDIS | {"config": {"shadow": True}}, "config.shadow"),
    (SECRET | {"config": {"redis": "redis://:password@store.test"}}, "config.redis"),
    (SECRET | {"config": {"admin_token": "a-token"}}, "config.admin_token"),
    (SECRET | {"config": {"listen": "0.0.0.0:1"}}, "config.listen"),
    (SECRET | {"config": {"cache": {"max_size": "lots"}}}, "config.cache.max_size"),
    (SECRET | {"config": {"limits": {"drain_timeout": "3 weeks"}}}, "drain_timeout"),
    (SECRET | {"resources": {"limits": {"memory": "512Mi"}}}, "needs at least 896Mi"),
    (SECRET | {"resources": {"limits": {"memory": "900m"}}}, "knows no unit"),
    (SECRET | {"config": {"inventory": {"max_size": "lots"}}}, "config.inventory.max_size"),
    (SECRET | {"extraEnv": [{"name": "ARMCACHE_REDIS", "value": "x"}]}, "belongs in config"),
    (SECRET | {"ports": {"admin": 8443}}, "each must differ"),
    (SECRET | {"replicaCount": 2}, "replicaCount"),
]


def helm(*arguments, values, chart=CHART):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(values, file)
        file.flush()
        return run("helm", *arguments, chart, "--kube-version=1.30.0", f"--values={file.name}")


class Release:
    """The objects that a set of values renders to."""

    def __init__(self, values):
        manifests = helm("template", "arm", "--namespace=kube-system", values=values)
        self.objects = {found["kind"]: found for found in yaml.safe_load_all(manifests) if found}
        self.deployment = self.objects["Deployment"]
        self.labels = self.deployment["spec"]["template"]["metadata"]["labels"]
        self.pod = self.deployment["spec"]["template"]["spec"]
        [self.container] = self.pod["containers"]

    def check_config(self):
        """What is in effect, given the pod's files, arguments and variables."""
        with tempfile.TemporaryDirectory() as folder:
            self._project(Path(folder))
            env = {}
            for variable in self.container["env"]:
                source = variable.get("valueFrom", {}).get("secretKeyRef")
                value = SECRETS[source["name"], source["key"]] if source else variable["value"]
                env[variable["name"]] = value
            mount = self.container["volumeMounts"][0]["mountPath"]
            flags = [flag.replace(mount, folder) for flag in self.container["args"][1:]]
            return tomllib.loads(run(ARMCACHE, "check-config", *flags, env=env))

    def _project(self, folder):
        for name, text in self.objects["ConfigMap"]["data"].items():
            (folder / name).write_text(text)
        secret = self.pod["volumes"][0]["projected"]["sources"][1]["secret"]
        files = {item["key"]: folder / item["path"] for item in secret["items"]}
        files["tls.crt"].parent.mkdir()
        # The binary refuses same-name mode unless these include ARM's host.
        names = self.objects.get("Certificate", {}).get("spec", {}).get("dnsNames", ["localhost"])
        run(
            *["openssl", "req", "-x509", "-noenc", "-subj", "/CN=armcache"],
            *["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
            *["-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)],
            *["-keyout", files["tls.key"], "-out", files["tls.crt"]],
        )


def notes(values):
    """What `helm install` prints. Without a cluster, Helm renders it only as part of an object."""
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(CHART, Path(folder) / "chart")
        wrapper = 'notes: {{ include (print .Template.BasePath "/NOTES.txt") . | toJson }}'
        (chart / "templates/wrapper.yaml").write_text(wrapper)
        flags = ["--namespace=kube-system", "--show-only=templates/wrapper.yaml"]
        return yaml.safe_load(helm("template", "arm", *flags, values=values, chart=chart))["notes"]


def recipes(values):
    """What each `armcache connect` in the notes prints for the controller manager."""
    commands = re.findall("armcache connect CLIENT(.*)", notes(values))
    connect = [ARMCACHE, "connect", "cloud-provider-azure"]
    return [run(*connect, *shlex.split(flags), env={}) for flags in commands]


def selects(selector, labels):
    return bool(selector) and selector.items() <= labels.items()


class Chart(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.releases = {name: Release(values) for name, values in VALUE_SETS.items()}

    def test_each_value_set_lints(self):
        for name, values in VALUE_SETS.items():
            with self.subTest(name):
                self.assertIn("0 chart(s) failed", helm("lint", "--strict", values=values))

    def test_binary_takes_each_config_and_listens_where_the_service_leads(self):
        keys = {"https": "listen", "admin": "admin_listen", "connect": "connect_listen"}
        for name, release in self.releases.items():
            with self.subTest(name):
                config = release.check_config()
                listening = {
                    port: int(config[key].rpartition(":")[2])
                    for port, key in keys.items()
                    if key in config
                }
                ports = {port["name"]: port["containerPort"] for port in release.container["ports"]}
                self.assertEqual(ports, listening)
                service = release.objects["Service"]["spec"]
                self.assertEqual({port["targetPort"] for port in service["ports"]}, set(ports))
                self.assertTrue(selects(service["selector"], release.labels))

    def test_settings_arrive_as_given(self):
        config, given = self.releases["tuned"].check_config(), VALUE_SETS["tuned"]["config"]
        self.assertEqual(config["limits"]["connections"], given["limits"]["connections"])
        self.assertEqual(config["quota"]["principal"], given["quota"]["principal"])
        self.assertEqual(config["rules"], given["rules"])

    def test_replicas_get_the_secrets_and_know_their_number(self):
        config = self.releases["replicas"].check_config()
        self.assertLessEqual({"redis", "admin_token"}, config.keys())
        self.assertEqual(config["quota"]["replicas"], 3)

    def test_bad_values_are_refused_with_the_cause(self):
        for values, cause in REFUSALS:
            with self.subTest(cause), self.assertRaisesRegex(AssertionError, cause):
                Release(values)

    def test_unshared_replica_never_runs_beside_another(self):
        single, shared = self.releases["least"], self.releases["replicas"]
        self.assertEqual(single.deployment["spec"]["strategy"], {"type": "Recreate"})
        apart = single.pod["affinity"]["podAntiAffinity"]
        [term] = apart["requiredDuringSchedulingIgnoredDuringExecution"]
        self.assertIn(term["topologyKey"], single.pod["nodeSelector"])
        for other in (single, shared):
            self.assertTrue(selects(term["labelSelector"]["matchLabels"], other.labels))
        self.assertNotEqual(
            single.deployment["metadata"]["name"], shared.deployment["metadata"]["name"]
        )

    def test_grace_period_and_memory_follow_the_config(self):
        for name, seconds, memory in [("least", 110, "896Mi"), ("tuned", 165, "2432Mi")]:
            release = self.releases[name]
            self.assertEqual(release.pod["terminationGracePeriodSeconds"], seconds)
            self.assertEqual(release.container["resources"]["limits"], {"memory": memory})

    def test_memory_grows_with_an_inventory_above_its_default(self):
        default = self.releases["least"].check_config()["inventory"]["max_size"]
        for size, memory in [
            (default, "896Mi"),
            ("1MiB", "896Mi"),
            ("65 MiB", "897Mi"),
            (".5gib", "1344Mi"),
            (2**30, "1856Mi"),
        ]:
            with self.subTest(size):
                release = Release(SECRET | {"config": {"inventory": {"max_size": size}}})
                release.check_config()
                for kind in ("limits", "requests"):
                    self.assertEqual(release.container["resources"][kind]["memory"], memory)

    def test_given_memory_limit_need_not_cover_a_larger_inventory(self):
        given = {"limits": {"memory": "896Mi"}}
        values = SECRET | {"resources": given, "config": {"inventory": {"max_size": "1GiB"}}}
        self.assertEqual(Release(values).container["resources"]["limits"], given["limits"])

    def test_pod_can_start_before_its_node_is_initialised(self):
        pod = self.releases["least"].pod
        self.assertEqual((pod["hostNetwork"], pod["dnsPolicy"]), (True, "Default"))
        tolerated = {toleration["key"] for toleration in pod["tolerations"]}
        self.assertIn("node.cloudprovider.kubernetes.io/uninitialized", tolerated)

    def test_certificate_names_arm_only_in_same_name_mode(self):
        same_name = self.releases["same name"].objects["Certificate"]["spec"]
        self.assertIn("management.chinacloudapi.cn", same_name["dnsNames"])
        self.assertIn("10.0.0.20", same_name["ipAddresses"])
        names = self.releases["replicas"].objects["Certificate"]["spec"]["dnsNames"]
        self.assertIn("arm-armcache.kube-system.svc", names)
        self.assertNotIn("management.azure.com", names)

    def test_monitor_and_budget_find_the_release(self):
        release = self.releases["replicas"]
        service = release.objects["Service"]["metadata"]["labels"]
        monitor = release.objects["ServiceMonitor"]["spec"]
        self.assertTrue(selects(monitor["selector"]["matchLabels"], service))
        self.assertEqual(service[monitor["jobLabel"]], "armcache")
        budget = release.objects["PodDisruptionBudget"]["spec"]
        self.assertTrue(selects(budget["selector"]["matchLabels"], release.labels))

    def test_image_has_the_version_of_the_binary(self):
        image = self.releases["least"].container["image"]
        self.assertEqual(image.split(":"), run(ARMCACHE, "--version").split())

    def test_only_an_image_in_a_named_registry_is_pulled(self):
        own = {"repository": "registry.test/armcache"}
        for image, policy in [
            ({}, "Never"),
            ({"pullPolicy": "Always"}, "Never"),
            (own, "IfNotPresent"),
            (own | {"pullPolicy": "Always"}, "Always"),
        ]:
            with self.subTest(image):
                container = Release(SECRET | {"image": image}).container
                self.assertEqual(container["imagePullPolicy"], policy)

    def test_notes_connect_clients_to_the_release_with_its_ca(self):
        for values, endpoint in [
            ({}, "https://arm-armcache.kube-system.svc:443"),
            ({"service": {"clusterIP": "fd00::20", "port": 8443}}, "https://[fd00::20]:8443"),
            ({"config": {"public_url": "https://arm.test:444"}}, "https://arm.test:444"),
        ]:
            with self.subTest(endpoint):
                [recipe] = recipes(SECRET | values)
                self.assertIn(f'"resourceManagerEndpoint": "{endpoint}/"', recipe)
                self.assertIn(f"--from-file=ca.pem='{ROOT}/ca.pem'", recipe)
        self.assertIn("kubectl get secret given --namespace kube-system", notes(SECRET))

    def test_notes_connect_same_name_clients_to_the_connect_port(self):
        own_name, same_name = recipes(VALUE_SETS["same name"] | {"ports": {"connect": 3129}})
        self.assertIn('"tokenAudience": "https://management.chinacloudapi.cn/"', own_name)
        self.assertRegex(same_name, r'HTTPS_PROXY\s+value: "http://10.0.0.20:3129"')
        self.assertIn(f"--from-file=ca.pem='{ROOT}/ca.pem'", same_name)
