"""The status page, in Chromium."""

import json
import os
import shutil
import unittest
from contextlib import ExitStack

from playwright.sync_api import Browser, Page, expect, sync_playwright
from programs import PATIENCE_SECONDS
from scene import Proxy, Scene, call

ELSEWHERE = "armcache.example"
# No name resolves but that one, which stands for a pod's address.
OFFLINE = [f"--host-resolver-rules=MAP {ELSEWHERE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
OFFLINE += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE += ["--disable-quic", "--no-proxy-server"]
DISK = "Microsoft.Compute/disks/disk0"


class StatusPage(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        expect.set_options(timeout=PATIENCE_SECONDS * 1000)
        chromium = cls.enterClassContext(sync_playwright()).chromium
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        cls.browser = cls.enterClassContext(chromium.launch(executable_path=program, args=OFFLINE))

    def setUp(self) -> None:
        self.servers = self.enterContext(ExitStack())
        self.scene = Scene(self.servers)

    def open(self, url: str, width: int = 1200) -> Page:
        """The test fails if a script does, or if the page asks another origin for anything."""
        page = self.enterContext(self.browser.new_page(viewport={"width": width, "height": 800}))
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda it: None if it.url.startswith(url) else faults.append(it.url))
        self.addCleanup(self.assertEqual, faults, [])
        page.goto(url)
        return page

    def read(self, proxy: Proxy, identity: str, program: str, path: str, times: int) -> None:
        client = self.scene.client(proxy, identity, program)
        for _ in range(times):
            client.send(path)

    def test_empty_page_says_so_and_then_follows_the_traffic(self) -> None:
        proxy = self.scene.start_proxy("proxy")
        page = self.open(proxy.admin)
        expect(page.locator("#callers")).to_contain_text("Nobody has called")
        expect(page.locator("#totals dd")).to_have_text(["0", "0", "0%", "0"])
        expect(page.locator("#trial")).to_be_hidden()

        self.read(proxy, "controller", "poll/1.0", DISK, 20)
        expect(page.locator("#totals dd")).to_have_text(["20", "1", "95%", "0"])
        expect(page.locator("#callers .use")).to_contain_text("Microsoft.Compute/disks poll")
        expect(page.locator("#quota")).to_contain_text("SubscriptionReads")
        expect(page.locator("#misses tr").first).to_have_text("Nothing stored1")
        expect(page.locator("#plot rect.saved").first).to_be_visible()

        self.servers.close()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")

    def test_throttled_scanner_comes_first_under_the_trials_verdict(self) -> None:
        proxy = self.scene.start_proxy("proxy", "--shadow")
        self.read(proxy, "controller", "poll", DISK, 3)
        self.scene.fail_next_read("/sites/last", {"throttle": 1})
        scanner = self.scene.client(proxy, "scanner", "posture")
        for path in ["Microsoft.Web/sites"] * 30 + ["Microsoft.Web/sites/last"]:
            scanner.send(path)
        page = self.open(proxy.admin)
        first = page.locator("#callers .identity").first
        expect(first).to_contain_text("scanner")
        expect(first.locator(".bad")).to_have_text("1")
        verdict = json.loads(call(f"{proxy.admin}/report"))["verdict"]
        expect(page.locator("#verdict")).to_have_text(verdict)

    def test_callers_text_stays_text_and_fits_a_phone(self) -> None:
        proxy = self.scene.start_proxy("proxy")
        identity, program = "<img src=x>" + "w" * 100, "<b>" + "p" * 100
        self.read(proxy, identity, program, DISK, 1)
        self.read(proxy, identity, program, f"Made.Up/%3Ci%3E{'t' * 200}", 1)
        page = self.open(proxy.admin, width=360)
        expect(page.locator("#callers .identity")).to_contain_text(identity)
        expect(page.locator("#callers .use").first).to_contain_text("<b>ppp")
        expect(page.locator("img, b, i")).to_have_count(0)
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 360)

    def test_page_beyond_loopback_shows_nothing_without_the_admin_token(self) -> None:
        (config := self.scene.folder / "proxy.toml").write_text('admin_token = "sesame"')
        proxy = self.scene.start_proxy("proxy", f"--config={config}")
        page = self.open(proxy.admin.replace("127.0.0.1", ELSEWHERE))
        page.get_by_label("admin_token").fill("wrong")
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("not the proxy's admin_token")
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("admin_token").fill("sesame")
        page.get_by_role("button").click()
        expect(page.locator("main")).to_be_visible()
