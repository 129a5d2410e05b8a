"""selftest-report's page, in Chromium. The browser has a network namespace of its own, with nothing in it."""

import base64
import json
import shutil
import subprocess

import pytest
from cluster import Cluster
from fleets import Output, save, simulated, troubled, varied
from harness import SIM, read_report, spawn
from staging import unshare

pytestmark = pytest.mark.slow

MARKUP = '"><img src=x onerror=document.title=1><script>document.title=2</script>'


class Browser:
    """Speaks the DevTools protocol over pipes: JSON messages that end in a zero byte."""

    def __init__(self, profile):
        if shutil.which("chromium") is None:
            pytest.skip("chromium is not installed")
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        command = [
            "sh",
            "-c",
            'exec chromium "$@" 3<&0 4>&1 >&2',
            "-",
            *options,
            f"--user-data-dir={profile}",
        ]
        self.process = spawn([*unshare("--net"), *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "the browser has gone"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params} | self.session).encode() + b"\0"
        )
        self.process.stdin.flush()
        while "id" not in (answer := self.receive()):
            pass
        return answer["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        while (loader, "load") not in [(e["loaderId"], e["name"]) for e in self.seen("Page.lifecycleEvent")]:
            self.receive()

    def resize(self, width, height=900):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def each(self, selector, expression="e.textContent"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def shown(self, selector, expression="e.textContent"):
        found = self.each(selector, f"e.checkVisibility() ? {expression} : null")
        return [value for value in found if value is not None]

    def choose(self, option):
        self.value(f"document.querySelector('select').value = {json.dumps(option)}")

    def check_width_and_close(self):
        for width in (1200, 380):
            self.resize(width)
            assert self.value("document.documentElement.scrollWidth") <= width
        self.call("Browser.close")
        self.process.wait(60)

    def picture(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


def test_the_page(tmp_path):
    reports, page = troubled(tmp_path, 240), tmp_path / "page.html"
    reports[120] |= {"host": MARKUP, "detail": MARKUP}
    assert Output("--html", page, save(tmp_path / "reports", reports)).code == 1
    browser = Browser(tmp_path / "profile")
    browser.resize(1200)
    browser.open(page)
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") == []

    assert browser.value("document.title") == "selftest: 240 nodes, 1,920 GPUs"
    assert browser.each("img, script") == [] and browser.each(".fail th") == [MARKUP]
    assert browser.each(".tiles li") == ["1failed", "3lagging", "1odd version", "235passed"]
    assert len(set(browser.each(".nodes a", "getComputedStyle(e).backgroundColor"))) == 4
    for state, host in (("fail", MARKUP), ("lag", "gpu017"), ("odd", "gpu150")):
        browser.value(f"document.querySelector('.nodes .{state}').click(), 0")
        assert browser.each(":target th") == [host]

    marks = {tip.partition(":")[0] for tip in browser.each(".mark title")}
    assert marks == {*(f"gpu017 gpu {n}" for n in range(8)), "gpu088 gpu 2", "gpu088 gpu 3", "gpu203 gpu 6"}
    limit = "e.parentNode.querySelector('.limit').getBBox().x"
    assert all(browser.each(".mark", f"e.cx.baseVal.value <= {limit}"))
    assert browser.each(".median", "e.points.length") == [30] * 4
    assert set(browser.each(".odd-one title")) == {"gpu088 gpu 2", "gpu088 gpu 3"}
    browser.each("details", "e.open = true")
    assert "allreduce_latency_us" in browser.each("figcaption b")
    inside = "(b => b.x >= 0 && b.y >= 0 && b.x + b.width <= 320 && b.y + b.height <= 132)(e.getBBox())"
    assert all(browser.each("svg > *", inside))
    browser.check_width_and_close()


@pytest.mark.parametrize("count", [10, 10_000])
def test_the_filter_and_the_matrix(tmp_path, count):
    """Racks of two. Node 3 has failed, and node 0 led a group in which one node was slow."""
    good = simulated(tmp_path, "--only", "memory", gpus=1)
    bad = simulated(tmp_path, "--only", "pcie", gpus=1, SIM_FAULTS="corrupt:h2d")
    Cluster(SIM, 5, "--only", "allreduce").run({2: "speed:nccl=50"}, {0: ["--report", tmp_path / "r"]})
    group = read_report(tmp_path / "r")
    reports = list(varied(good, count, noise=0.002))
    reports[0] |= {"nodes": 5, "steps": group["steps"]}
    reports[0]["cluster"] = [{"node": n, "host": f"n{n:03}"} for n in range(5)]
    reports[3] = bad | {"host": "n003"}
    for number, report in enumerate(reports):
        report["labels"] = {"rack": f"r{number // 2}" if number > 1 else MARKUP}
    page = tmp_path / "page.html"
    assert Output("--html", page, save(tmp_path / "reports", reports)).code == 1
    browser = Browser(tmp_path / "profile")
    browser.resize(1200)
    browser.open(page)
    assert browser.each("img, script") == [] and browser.seen("Log.entryAdded") == []
    assert browser.each(".tiles li") == ["1failed", "0lagging", f"{count - 1:,}passed"]
    assert len(browser.shown(".nodes a")) == count and browser.shown(".filter b") == []
    slow = browser.each(".links .lag title")
    assert slow and all("n002" in tip and tip.endswith(": 185 GB/s") for tip in slow)
    assert not any("n002" in tip for tip in browser.each(".links .pass title"))
    (tmp_path / "page.png").write_bytes(browser.picture())

    browser.choose("rack=r1")
    assert browser.shown(".nodes a", "e.title") == ["n002: passed", "n003: failed"]
    assert browser.shown(".filter b") == ["1 failed, 1 passed"] and browser.shown(".list th") == ["n003"]
    assert browser.shown(".links") == []
    browser.choose(f"rack={MARKUP}")
    assert browser.shown(".list") == [] and browser.shown(".links b") == ["allreduce between nodes"]
    browser.choose("all nodes")
    assert len(browser.shown(".nodes a")) == count
    browser.check_width_and_close()
