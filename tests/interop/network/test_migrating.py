"""Replaces an ActiveMQ under traffic, by running the commands of docs/migrating.md as they stand."""

import os
import re
import subprocess
from pathlib import Path

from brokers import ROOT, WIRELOOP, Case, until
from nodes import free_port


class Migrating(Case):
    def test_every_message_is_accounted_for(self):
        old, new, admin = self.activemq(), f"tcp://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        # Both brokers are on this machine, so the copy of the configuration has another port.
        xml = self.write_xml(
            "activemq.xml", f'<transportConnectors><transportConnector uri="{new}"/></transportConnectors>'
        )
        page = (ROOT / "docs/migrating.md").read_text().split("\n## ")[1]
        places = {
            "tcp://old:61616": old,
            "tcp://new:61616": new,
            "127.0.0.1:8161": admin,
            "/opt/activemq/conf/activemq.xml": str(xml),
        }
        page = re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], page)
        steps = {
            int(text[0]): re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
            for text in re.split(r"\n\*\*(?=\d\.)", page)[1:]
        }
        self.assertEqual(list(steps), list(range(1, 9)))
        (self.root / "wireloop").symlink_to(Path(WIRELOOP))
        environment = os.environ | {"PATH": f"{self.root}:{os.environ['PATH']}", "no_proxy": "*"}

        def follow(step):
            for commands in steps[step]:
                shell = ["bash", "-euo", "pipefail", "-c", commands]
                outcome = subprocess.run(
                    shell,
                    cwd=self.root,
                    env=environment,
                    capture_output=True,
                    text=True,
                    check=False,
                    timeout=120,
                )
                print(outcome.stdout)
                self.assertEqual(outcome.returncode, 0, outcome.stderr)

        shop = subprocess.Popen(
            ["java", "Shop", "trade", old, new], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.addCleanup(lambda: (shop.kill(), shop.communicate()))

        def clients(order):
            print(order, file=shop.stdin, flush=True)
            answer = shop.stdout.readline()
            print(order, answer)
            self.assertTrue(answer.startswith("ok"), answer)

        clients("begin")
        follow(1)
        self.spawn("new", "is up", "bash", "-c", "exec " + steps[2][0], env=environment)
        clients("move consumer")
        clients("move consumer")
        follow(4)
        clients("move producer")
        clients("move producer")
        clients("stop subscriber")
        follow(6)
        clients("start subscriber")
        follow(7)
        self.last_activemq.kill()
        until(lambda: "is down" in (self.root / "new.log").read_text(), "the end of the bridge")
        follow(8)
        subscriptions = subprocess.check_output(
            ["curl", "-fsS", f"http://{admin}/api/subscriptions"], env=environment, text=True
        )
        self.assertEqual(sorted(re.findall(r'"client_id": ?"(.*?)"', subscriptions)), ["offline", "online"])
        clients("count")
