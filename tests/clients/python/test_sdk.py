"""Microsoft's SDK through the proxy. `printed` is the output of `armcache connect python`."""

import os
import time
import unittest

from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.network import NetworkManagementClient
from printed import ARMCACHE

SUBSCRIPTION, GROUP = os.environ["SUBSCRIPTION"], os.environ["GROUP"]
NODES = int(os.environ["NODES"])


class StaticToken:
    def get_token(self, *scopes, **_):
        assert scopes == ("https://management.azure.com/.default",), scopes
        return AccessToken(os.environ["TOKEN"], int(time.time()) + 3600)


class ThroughTheProxy(unittest.TestCase):
    def cached(self, read, *names):
        """Reads twice, so that the next write has an entry to invalidate."""
        statuses = []

        def note(answer):
            statuses.append(answer.http_response.headers["Cache-Status"])

        for _ in range(2):
            result = read(GROUP, *names, raw_response_hook=note)
            result = list(result) if hasattr(result, "by_page") else result
        self.assertRegex(statuses[-1], "^armcache; hit")
        return result

    def test_scale_set_reads_follow_its_writes(self):
        client = ComputeManagementClient(StaticToken(), SUBSCRIPTION, **ARMCACHE)
        self.addCleanup(client.close)
        sets, vms = client.virtual_machine_scale_sets, client.virtual_machine_scale_set_vms
        self.assertEqual([each.name for each in self.cached(sets.list)], ["pool0"])
        self.assertEqual(self.cached(sets.get, "pool0").sku.capacity, NODES)
        self.assertEqual(len(self.cached(vms.list, "pool0")), NODES)

        grown = sets.begin_update(GROUP, "pool0", {"sku": {"capacity": NODES + 2}}).result()
        self.assertEqual((grown.sku.capacity, grown.provisioning_state), (NODES + 2, "Succeeded"))
        self.assertEqual(len(self.cached(vms.list, "pool0")), NODES + 2)

        self.assertEqual(self.cached(vms.get, "pool0", "0").instance_id, "0")
        vms.begin_delete(GROUP, "pool0", "0").result()
        self.assertRaisesRegex(HttpResponseError, "not an active", vms.get, GROUP, "pool0", "0")
        self.assertNotIn("0", [vm.instance_id for vm in self.cached(vms.list, "pool0")])
        self.assertEqual(sets.get(GROUP, "pool0").sku.capacity, NODES + 1)

    def test_route_table_reads_follow_its_routes(self):
        client = NetworkManagementClient(StaticToken(), SUBSCRIPTION, **ARMCACHE)
        self.addCleanup(client.close)
        tables, routes = client.route_tables, client.routes
        tables.begin_create_or_update(GROUP, "egress", {"location": "eastus"}).result()
        self.assertIn("egress", [table.name for table in self.cached(tables.list)])
        self.assertFalse(self.cached(tables.get, "egress").routes)

        for prefix in ["10.1.0.0/24", "10.2.0.0/24"]:
            route = {"properties": {"addressPrefix": prefix, "nextHopType": "Internet"}}
            written = routes.begin_create_or_update(GROUP, "egress", "out", route).result()
            self.assertEqual(written.address_prefix, prefix)
            self.assertEqual(written.provisioning_state, "Succeeded")
            embedded = self.cached(tables.get, "egress").routes
            self.assertEqual([each.address_prefix for each in embedded], [prefix])

        tables.begin_delete(GROUP, "egress").result()
        self.assertRaises(ResourceNotFoundError, tables.get, GROUP, "egress")
        self.assertNotIn("egress", [table.name for table in tables.list(GROUP)])

    def test_pages_that_are_not_joined_lead_back_to_the_proxy(self):
        client = ComputeManagementClient(StaticToken(), SUBSCRIPTION, **ARMCACHE)
        self.addCleanup(client.close)
        uncached = {"Cache-Control": "no-store"}
        vms = client.virtual_machine_scale_set_vms
        pages = [list(page) for page in vms.list(GROUP, "pool0", headers=uncached).by_page()]
        self.assertGreater(len(pages), 1)
        self.assertEqual(sum(map(len, pages)), len(list(vms.list(GROUP, "pool0"))))


if __name__ == "__main__":
    unittest.main()
