// @stomp/stompjs over WebSocket, as a browser uses it.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { EventEmitter, on, once } from "node:events";
import process from "node:process";
import { test } from "node:test";
import { Client, Versions } from "@stomp/stompjs";
import WebSocket from "ws";

globalThis.WebSocket = WebSocket;

async function withClient(options, use) {
  const events = new EventEmitter();
  const client = new Client({
    brokerURL: process.env.WEBSOCKET_URL,
    reconnectDelay: 0,
    onConnect: () => events.emit("connect"),
    onStompError: (frame) => events.emit("refusal", frame),
    onWebSocketError: (error) => events.emit("error", error),
    ...options,
  });
  client.activate();
  await once(events, "connect");
  const messages = on(events, "message");
  const destination = `/queue/${randomUUID()}`;
  try {
    await use({
      client,
      events,
      destination,
      subscribe: (headers) => client.subscribe(destination, (message) => events.emit("message", message), headers),
      take: async () => (await messages.next()).value[0],
    });
  } finally {
    await client.deactivate();
  }
}

const check = (name, options, use) => test(name, { timeout: 30_000 }, () => withClient(options, use));

for (const version of ["1.0", "1.1", "1.2"]) {
  check(
    `what is not acknowledged comes again in ${version}`,
    { stompVersions: new Versions([version]) },
    async ({ client, destination, subscribe, take }) => {
      assert.equal(client.connectedVersion, version);
      assert.equal(client.webSocket.protocol, `v${version.replace(".", "")}.stomp`);
      const subscription = subscribe({ ack: "client-individual" });
      client.publish({ destination, body: "first" });
      client.publish({ destination, body: "grüß 😀", skipContentLengthHeader: true });
      (await take()).ack();
      await take();
      subscription.unsubscribe();
      subscribe();
      const again = await take();
      assert.deepEqual([again.body, again.headers.redelivered], ["grüß 😀", "true"]);
    },
  );
}

check("binary bodies arrive whole", {}, async ({ client, destination, subscribe, take }) => {
  const binaryBody = Uint8Array.from({ length: 1 << 20 }, (_, index) => index);
  subscribe();
  client.publish({ destination, binaryBody });
  assert.deepEqual((await take()).binaryBody, binaryBody);
});

check("a frame may span many messages", { splitLargeFrames: true, maxWebSocketChunkSize: 7 }, async (peer) => {
  peer.subscribe();
  peer.client.publish({ destination: peer.destination, body: "x".repeat(1000), headers: { k: "a:b\n" } });
  const message = await peer.take();
  assert.deepEqual([message.body.length, message.headers.k], [1000, "a:b\n"]);
});

check("only a committed transaction is seen", {}, async ({ client, destination, subscribe, take }) => {
  subscribe();
  for (const end of ["abort", "commit"]) {
    const transaction = client.begin();
    client.publish({ destination, body: end, headers: { transaction: transaction.id } });
    transaction[end]();
  }
  assert.equal((await take()).body, "commit");
});

check("a heart-beat is a message of its own", { heartbeatIncoming: 1000 }, async ({ client }) => {
  assert.equal(String((await once(client.webSocket, "message"))[0]), "\n");
});

check("a bad selector is refused", {}, async ({ events, subscribe }) => {
  subscribe({ selector: "a ==", receipt: "r" });
  assert.equal((await once(events, "refusal"))[0].headers["receipt-id"], "r");
});
