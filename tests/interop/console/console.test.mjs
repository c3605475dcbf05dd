import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { after, afterEach, before, describe, test } from "node:test";

import { startBroker, Stomp } from "./broker.mjs";

const { chromium } = createRequire(new URL("../../../scripts/web/", import.meta.url))("playwright-core");
const HTML = `<img src=x onerror="window.pwned=1"><script>window.pwned=1</script><b>bold</b>`;

describe("the console", { timeout: 180_000 }, () => {
  let broker, browser, page, client;
  const complaints = [];

  const send = (queue, body, headers) =>
    client.confirmed("SEND", { destination: `/queue/${queue}`, persistent: true, ...headers }, body);
  const visit = (fragment) => page.goto(`${broker.url}/#/${fragment}`);
  const visitQueue = (name) => visit(`destination/${encodeURIComponent(`queue://${name}`)}`);
  const sees = (text, within = page) => within.getByText(text).first().waitFor();
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).first().click();
  const dialog = () => page.getByRole("dialog");
  const hasDepth = (depth) => page.locator(".tiles .value").first().filter({ hasText: new RegExp(`^${depth}$`) }).waitFor();
  const picture = (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });

  async function confirm(verb) {
    await press(verb, page.locator("main"));
    await press(verb, dialog());
  }

  before(async () => {
    broker = await startBroker({ ACTIVEMQ_WEB_USER: "ada", ACTIVEMQ_WEB_PASSWORD: "secret" });
    client = await Stomp.open(broker.stompPort, "shop");
    browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
    page = await browser.newPage({ httpCredentials: { username: "ada", password: "secret" }, viewport: { width: 1360, height: 900 } });
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && complaints.push(line.text()));
    page.on("request", (request) => request.url().startsWith(broker.url) || complaints.push(`loads ${request.url()}`));
  });

  afterEach(() => assert.deepEqual(complaints.splice(0), []));

  after(async () => {
    client?.socket.destroy();
    await browser?.close();
    await broker?.stop();
  });

  test("shows a queue filling, says why it is not moving, and purges it", async () => {
    await send("orders", "first");
    await visit("");
    await sees("no consumer");
    await page.getByRole("link", { name: "orders" }).first().click();
    await page.getByRole("heading", { name: "orders" }).waitFor();
    await hasDepth(1);
    for (let n = 0; n < 44; n++) await send("orders", `{"order": ${n}}`);
    await hasDepth(45);
    await page.locator(".chart .line").last().waitFor({ state: "attached" });
    await picture("queue");

    await press("Purge");
    await press("Cancel", dialog());
    await hasDepth(45);
    await confirm("Purge");
    await sees("Purged 45 messages.");
    await hasDepth(0);
  });

  test("shows HTML in names, bodies and properties as text", async () => {
    await send("<i>markup", HTML, { "<u>note": HTML, "correlation-id": HTML });
    await visitQueue("<i>markup");
    await page.getByRole("heading", { name: "<i>markup" }).waitFor();
    await page.locator(".opens").click();
    assert.equal(await dialog().locator(".body").textContent(), HTML);
    assert.equal(await dialog().locator("dt:text-is('<u>note') + dd code").textContent(), HTML);
    await picture("message");
    await press("Hex", dialog());
    await sees("3c 69 6d 67", dialog());
    assert.equal(await page.locator("main, dialog").locator("img, script, i, u, b:text('bold')").count(), 0);
    assert.equal(await page.evaluate(() => window.pwned), undefined);
  });

  test("sends JSON, and indents it without rounding its numbers", async () => {
    await visitQueue("orders");
    await press("Send");
    await dialog().getByLabel("Text").fill('{"id":9007199254740993,"tags":["a, b"]}');
    await dialog().getByLabel("Properties").fill("{");
    await press("Send", dialog());
    await sees("must be a JSON object", dialog());
    await dialog().getByLabel("Properties").fill('{"region": "eu"}');
    await press("Send", dialog());
    await page.locator(".opens").click();
    assert.equal(await dialog().locator(".body").textContent(), '{\n  "id": 9007199254740993,\n  "tags": [\n    "a, b"\n  ]\n}');
    await picture("json");
  });

  test("retries a dead letter", async () => {
    await send("invoices", "unlucky");
    await client.confirmed("SUBSCRIBE", { id: "1", destination: "/queue/invoices", ack: "client-individual" });
    const [, id] = (await client.next("MESSAGE")).match(/\nack:(.*)/);
    await client.confirmed("NACK", { id });
    await visitQueue("ActiveMQ.DLQ");
    await page.getByRole("heading", { name: "ActiveMQ.DLQ" }).waitFor();
    await page.locator(".opens").click();
    await sees("queue://invoices", dialog());
    await press("Retry", dialog());
    await press("Retry", page.getByRole("dialog", { name: "Retry 1 message?" }));
    assert.match(await client.next("MESSAGE"), /unlucky$/);
    await hasDepth(0);
  });

  test("moves what a selector matches, deletes what is ticked, and pauses", async () => {
    for (const region of ["eu", "us", "eu", "us"]) await send("mixed", `for ${region}`, { region });
    await visitQueue("mixed");
    await hasDepth(4);
    await page.getByRole("searchbox").fill("region = 'eu'");
    await page.keyboard.press("Enter");
    await sees("All matches:");
    await press("Move");
    await dialog().getByLabel("To").fill("europe");
    await press("Move", dialog());
    await sees("Moved 2 messages.");
    await page.getByRole("searchbox").fill("");
    await sees("for us");
    await page.getByRole("checkbox").first().check();
    await confirm("Delete");
    await hasDepth(1);
    await confirm("Pause");
    await sees("Paused", page.locator(".verdict"));
  });

  test("names the consumer whose window is full, and closes its connection", async () => {
    const slow = await Stomp.open(broker.stompPort, "sleepy-worker");
    await slow.confirmed("SUBSCRIBE", { id: "1", destination: "/queue/europe", ack: "client", "activemq.prefetchSize": 1 });
    await visitQueue("europe");
    await sees(/prefetch window.*sleepy-worker/i, page.locator(".verdict"));
    await visit("connections");
    await press("Close", page.getByRole("row", { name: "sleepy-worker" }));
    await Promise.all([once(slow.socket, "close"), press("Close", dialog())]);
  });

  test("shows a map with the types of its values", async () => {
    await page.request.post(`${broker.url}/api/destinations/maps/messages`, { data: { map: { price: 1.5 } } });
    await visitQueue("maps");
    await page.getByRole("heading", { name: "maps" }).waitFor();
    await page.locator(".opens").click();
    assert.equal(await dialog().locator(".body").textContent(), "price1.5double");
  });

  test("deletes a scheduled message and an offline subscription", async () => {
    await send("later", "tomorrow", { AMQ_SCHEDULED_DELAY: 86_400_000 });
    await visit("jobs");
    await sees("queue://later");
    await confirm("Delete");
    await sees("Nothing is scheduled.");

    await client.confirmed("SUBSCRIBE", { id: "2", destination: "/topic/news", "activemq.subscriptionName": "digest" });
    await client.confirmed("UNSUBSCRIBE", { id: "2" });
    await client.confirmed("SEND", { destination: "/topic/news", persistent: true });
    await visit("topics");
    await page.getByRole("link", { name: "news" }).click();
    await sees("digest of shop has no consumer");
    await confirm("Delete");
    await sees("There is no durable subscription.");
  });

  test("finds one of 10,000 queues by keyboard alone", async () => {
    for (let n = 0; n < 10_000; n++) client.write("SEND", { destination: `/queue/tenant.${`${n}`.padStart(4, "0")}` });
    await send("tenant.7777", "needle");
    await visit("");
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    await page.keyboard.press("2");
    await sees(/1–50 of 10,0\d\d/);
    assert.equal(await page.locator("tbody tr").count(), 50);
    await press("Next");
    await sees("51–100 of");
    await page.keyboard.press("/");
    await page.keyboard.type("T.7777");
    await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    await sees("needle");
  });

  test("follows the system's theme, unless told otherwise", async () => {
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
    await press("Theme");
    await page.reload();
    assert.equal(await background(), light);
  });

  test("says so when the broker is gone", async () => {
    await broker.stop();
    await sees("The broker does not answer", page.locator("#trouble"));
  });
});
