import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { Stomp } from "./broker.mjs";
import { broker, client, confirm, dialog, hasDepth, page, picture, press, sees, send, useConsole, visit, visitQueue } from "./page.mjs";

const LONG = "ID:order-service-7d9c5b6f4d-x2x9z.production.svc.cluster.local-40123-1700000000000-0";
const row = (name) => page.getByRole("row", { name });

/** Takes a picture at each width, and checks that the page fits. At the greater width every column must fit too. */
async function fits(name) {
  for (const [width, height] of [[390, 844], [1280, 800]]) {
    await page.setViewportSize({ width, height });
    await picture(`${name}-${width}`);
    const boxes = page.locator(width === 1280 ? "html, .scroll" : "html");
    assert.deepEqual(await boxes.evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText)), []);
  }
}

describe("an operator at the console", { timeout: 180_000 }, () => {
  useConsole();

  test("sees who sends to a queue without a producer of its own", async () => {
    for (let n = 0; n < 3; n++) await send("orders", `order ${n}`);
    await visitQueue("orders");
    await page.getByRole("table", { name: "Recent senders" }).getByRole("row", { name: /^shop .* Connected 3 / }).waitFor();
    assert.equal(await page.getByText("No producer").count(), 0);
    await fits("queue");
    await visit("producers");
    await row(/^shop .*queue:\/\/orders/).first().waitFor();
    await fits("producers");
  });

  test("reads why a letter is dead and where it comes from, and can retry it from any page", async () => {
    for (let n = 0; n < 21; n++) await send("ActiveMQ.DLQ", "no letter");
    await send("invoices", "unlucky", { "correlation-id": "invoice-7" });
    await client.confirmed("SUBSCRIBE", { id: "1", destination: "/queue/invoices", ack: "client-individual" });
    await client.confirmed("NACK", { id: (await client.next("MESSAGE")).match(/\nack:(.*)/)[1] });
    await visitQueue("ActiveMQ.DLQ");
    await page.getByRole("button", { name: "Retry" }).waitFor();
    await press("Next");
    await row(/queue:\/\/invoices A consumer gave up on it/).scrollIntoViewIfNeeded();
    await fits("dead-letters");
  });

  test("finds a stored message by its correlation id, and follows others until they are dropped", async () => {
    await visit("trace");
    await page.getByRole("searchbox").fill("invoice-7");
    await page.keyboard.press("Enter");
    await row(/queue:\/\/ActiveMQ.DLQ .*unlucky/).waitFor();
    await page.getByLabel("Selector").fill("region =");
    await press("Start");
    await page.getByRole("status").filter({ hasText: /selector/i }).waitFor();
    await page.getByLabel("Selector").fill("region = 'eu'");
    await press("Start");
    await sees("Tracing.");
    await client.confirmed("SEND", { destination: "/topic/<b>prices", region: "us" });
    await client.confirmed("SEND", { destination: "/topic/<b>prices", region: "eu" });
    await row(/dropped topic:\/\/<b>prices .*has no subscriber/).waitFor();
    assert.equal(await row("dropped").count(), 1);
    await fits("trace");
    await press("Stop");
    await sees("Stopped.");
  });

  test("browses a durable subscription", async () => {
    await client.confirmed("SUBSCRIBE", { id: "2", destination: "/topic/news", "activemq.subscriptionName": "a/digest" });
    await client.confirmed("UNSUBSCRIBE", { id: "2" });
    await client.confirmed("SEND", { destination: "/topic/news", persistent: true }, "headline");
    await visit("subscriptions");
    await page.getByRole("link", { name: "a/digest" }).click();
    await row("headline").waitFor();
    await fits("subscription");
    await page.locator(".opens").click();
    assert.equal(await dialog().locator(".body").textContent(), "headline");
    assert.equal(await dialog().getByRole("button", { name: "Delete" }).count(), 0);
  });

  test("is led from a queue to its scheduled messages, and searches and opens them", async () => {
    const schedule = { AMQ_SCHEDULED_DELAY: 86_400_000, AMQ_SCHEDULED_PERIOD: 90_000, AMQ_SCHEDULED_REPEAT: 3 };
    for (const [queue, body] of [["orders", "reminder"], ["orders", "survey"], ["other", "elsewhere"]]) await send(queue, body, schedule);
    await visitQueue("orders");
    await page.getByRole("link", { name: "Show them" }).click();
    await row(/Every 1 min 30 s, 3 more survey/).waitFor();
    assert.equal(await row("elsewhere").count(), 0);
    await fits("jobs");
    await page.getByRole("searchbox").fill("REMIND");
    await row("survey").waitFor({ state: "detached" });
    await press("Open");
    assert.equal(await dialog().locator(".body").textContent(), "reminder");
  });

  test("is told what is wrong with a name, and what a move would create", async () => {
    await visit("queues");
    await press("New queue");
    for (const [name, words] of [[" orders", "exists already"], ["a,b", "A comma"], ["topic://x", "Leave out topic://"], ["/queue/x", "Leave out /queue/"]]) {
      await dialog().getByLabel("Name").fill(name);
      await press("Create", dialog());
      await sees(words, dialog());
    }
    await visitQueue("orders");
    await page.getByRole("checkbox", { name: /^Tick/ }).first().check();
    await press("Move");
    await dialog().getByLabel("To").fill("a,b");
    await press("Move", dialog());
    await sees("A comma", dialog().getByRole("alert"));
    await dialog().getByLabel("To").fill("ordres");
    await sees("queue://ordres does not exist. The move will create it.", dialog());
    await fits("move");
    await press("Move", dialog());
    await sees("queue://ordres is new.");
  });

  test("gets one dialog for a double click, and sees no rows of a deleted queue", async () => {
    await visitQueue("ordres");
    await hasDepth(1);
    await page.locator(".opens").evaluate((button) => [button.click(), button.click()]);
    await dialog().first().waitFor();
    await page.request.delete(`${broker.url}/api/destinations/ordres`);
    await sees("Not there");
    assert.equal(await page.locator("dialog").count(), 1);
    await page.locator(".opens").waitFor({ state: "detached" });
  });

  test("finds the filter again after Back", async () => {
    await visit("queues");
    await page.getByRole("searchbox").fill("ord");
    await page.getByLabel("Only those not moving").check();
    await page.getByRole("link", { name: "orders" }).click();
    await hasDepth(2);
    await page.goBack();
    await row("orders").waitFor();
    assert.deepEqual([await page.getByRole("searchbox").inputValue(), await page.getByRole("checkbox").isChecked()], ["ord", true]);
    assert.equal(await page.locator("tbody tr").count(), 1);
  });

  test("sees the settings and a policy, and reloads", async () => {
    await visitQueue("orders");
    await press("Policy");
    await sees('"max_messages"', dialog());
    await visit("settings");
    await sees('"broker_name"');
    await confirm("Reload");
    await sees("Reloaded.");
    await fits("settings");
  });

  test("sees every column at 1,280 pixels, and a short menu on a phone", async () => {
    const worker = await Stomp.open(broker.stompPort, LONG.replaceAll(":", "-"));
    await worker.confirmed("SUBSCRIBE", { id: "1", destination: `/queue/${"very.long.name.".repeat(5)}x`, selector: `note = '${"x".repeat(80)}'` });
    for (const name of ["connections", "consumers", "queues"]) {
      await visit(name);
      await sees(name === "queues" ? "very.long" : "order-service");
      await fits(name);
    }
    await page.setViewportSize({ width: 390, height: 844 });
    assert.ok((await page.locator("aside").boundingBox()).height < 84);
    await press("Menu");
    await picture("menu-390");
    await page.getByRole("link", { name: "Topics" }).click();
    await page.locator("nav").waitFor({ state: "hidden" });
    worker.socket.destroy();
  });

  test("logs out, and then gets a page in place of JSON", async () => {
    const other = await page.context().browser().newPage();
    await other.goto(broker.url.replace("://", "://ada:secret@"));
    await other.goto(broker.url);
    await sees("Logged in as ada", other);
    await press("Log out", other);
    await sees("You are logged out", other);
    const answer = await other.goto(broker.url).then((response) => response.status(), (error) => error.message);
    assert.match(`${answer}`, /^401$|AUTH_CREDENTIALS/);
    const refusal = await other.request.get(broker.url, { headers: { Accept: "text/html,application/xhtml+xml" } });
    assert.match(await refusal.text(), /<h1>You are not logged in<\/h1>/);
    await other.close();
  });
});
