"""Firefox over WebDriver BiDi. Playwright supports only its own Firefox build."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from testing.processes import find_free_port, wait_until

# With DNS disabled, Firefox reaches only the loopback address under test.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "browser.download.folderList": 2,
    "browser.download.useDownloadDir": True,
}


def find_firefox():
    return next(filter(None, map(shutil.which, ["firefox-esr", "firefox"])), None)


class FirefoxTab:
    """One tab, which records console errors."""

    def __init__(self, socket):
        self.socket, self.ids, self.errors = socket, count(), []
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("session.subscribe", events=["log.entryAdded"], contexts=[self.context])

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _evaluate(self, expression):
        target = {"context": self.context}
        response = self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert response["type"] == "success", response
        return response["result"]

    def evaluate_json(self, expression):
        return json.loads(self._evaluate(f"JSON.stringify(({expression}) ?? null)")["value"])

    def open(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def _perform_actions(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])
        wait_until(lambda: self.evaluate_json("!document.querySelector('[aria-busy=true]')"))

    def type_keys(self, keys):
        self._perform_actions(
            "key",
            [
                {"type": action_type, "value": k}
                for k in keys
                for action_type in ("keyDown", "keyUp")
            ],
        )

    def click(self, text):
        """Click the visible link, button or label with `text`."""
        element = self._evaluate(
            f"""(() => {{
                const found = [...document.querySelectorAll("a, button, label")]
                    .find((one) => one.textContent === {json.dumps(text)} && one.offsetParent);
                found.scrollIntoView({{block: "center"}});
                return found;
            }})()"""
        )
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        press = [{"type": action_type, "button": 0} for action_type in ("pointerDown", "pointerUp")]
        self._perform_actions(
            "pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *press]
        )


@contextmanager
def launch_firefox(directory):
    """Launch Firefox with its profile and downloads in `directory`."""
    port, log, profile = find_free_port(), directory / "firefox.log", directory / "profile"
    profile.mkdir()
    preferences = _PREFERENCES | {"browser.download.dir": str(directory)}
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    options = ["--headless", "--no-remote", "--profile", profile, f"--remote-debugging-port={port}"]
    with log.open("w") as output:
        process = subprocess.Popen([find_firefox(), *options], stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or "BiDi listening" in log.read_text())
        assert process.poll() is None, log.read_text()
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
            yield FirefoxTab(socket)
    finally:
        process.terminate()
        process.wait()
