"""Headless Chromium with a real pointer, driven by its DevTools protocol over two pipes."""

import json
import os
import subprocess
from pathlib import Path

OPTIONS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
OFFLINE = ["--disable-background-networking", "--disable-component-update"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND"]


class Browser:
    def __init__(self, profile):
        # Chromium takes commands on descriptor 3 and answers on 4.
        redirect = 'exec timeout 600 chromium "$@" 3<&0 4>&1 </dev/null >/dev/null'
        options = [*OPTIONS, *OFFLINE, "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(
            ["sh", "-c", redirect, "sh", *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.calls += 1
        command = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.calls:
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, page, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=Path(page).as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def complaints(self):
        return self.seen("Runtime.exceptionThrown") + self.seen("Log.entryAdded")

    def requests(self):
        return [sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")]

    def each(self, selector, expression="node.innerText"):
        code = f"[...document.querySelectorAll({json.dumps(selector)})].map(node => {expression})"
        return self.call("Runtime.evaluate", expression=code, returnByValue=True)["result"]["value"]

    def place(self, selector, across=0.5, down=0.5):
        """A point of the first match's box, by shares of its width and height."""
        box = self.each(selector, "node.getBoundingClientRect().toJSON()")[0]
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def point_at(self, place):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)

    def click(self, place, released_at=None, count=1):
        end, press = released_at or place, {"button": "left", "clickCount": count}
        self.call("Input.dispatchMouseEvent", type="mousePressed", **place, **press)
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **end, button="left")
        self.call("Input.dispatchMouseEvent", type="mouseReleased", **end, **press)
