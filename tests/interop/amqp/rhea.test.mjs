import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { on, once } from "node:events";
import { describe, test } from "node:test";
import rhea from "rhea";
import WebSocket from "ws";

const transports = {
  tcp: () => ({ host: "127.0.0.1", port: Number(process.env.AMQP_PORT) }),
  websocket: () => ({ connection_details: rhea.websocket_connect(WebSocket)(process.env.WEBSOCKET_URL, ["binary", "AMQPWSB10", "amqp"]) }),
};

for (const [name, transport] of Object.entries(transports)) {
  const check = (title, body) => test(title, { timeout: 60_000 }, async (context) => {
    const connection = rhea.create_container().connect({ ...transport(), reconnect: false, max_frame_size: 4096, idle_time_out: 4000 });
    context.after(() => connection.close());
    const opened = async (link, event) => {
      await once(link, event);
      return link;
    };
    await body({
      connection,
      address: randomUUID(),
      sender: (options) => opened(connection.open_sender(options), "sendable"),
      async receiver(source, options) {
        const link = connection.open_receiver({ source, ...options });
        const inbox = on(link, "message");
        link.take = async () => (await inbox.next()).value[0];
        link.body = async () => (await link.take()).message.body;
        return opened(link, "receiver_open");
      },
    });
  });
  const send = (link, ...messages) => {
    const accepted = on(link, "accepted");
    messages.forEach((message) => link.send(typeof message === "string" ? { body: message } : message));
    return Promise.all(messages.map(() => accepted.next()));
  };

  describe(name, () => {
    check("types, and a message of many frames, arrive as they were", async ({ address, sender, receiver }) => {
      const { types } = rhea;
      const wrapped = ["ubyte", "ushort", "uint", "ulong", "byte", "short", "int", "long", "float", "double", "timestamp", "char"].map((type) => types[`wrap_${type}`](65));
      const bodies = [...wrapped, true, "grüß 😀", types.wrap_symbol("s"), [1, [2]], { a: { b: null } }, types.wrap_array([1, 2], 0x71), rhea.message.data_section(Buffer.alloc(500_000, 1))];
      const [link, inbox] = [await sender(address), await receiver(address)];
      for (const body of bodies) {
        await send(link, { body });
        assert.deepEqual(await inbox.body(), rhea.message.decode(rhea.message.encode({ body })).body);
      }
    });

    check("credit, drain and the four outcomes", async ({ address, sender, receiver }) => {
      await send(await sender(address), ...["a", "b", "c", "d"].map((body) => ({ body, durable: true })));
      const inbox = await receiver(address, { credit_window: 0, autoaccept: false });
      const seen = [];
      for (const settle of [(it) => it.release(), (it) => it.modified({ delivery_failed: true }), (it) => it.accept(), (it) => it.reject(), (it) => it.accept()]) {
        inbox.add_credit(1);
        const { message, delivery } = await inbox.take();
        seen.push(`${message.body}${message.delivery_count ?? 0}`);
        settle(delivery);
        await new Promise(setImmediate);
      }
      assert.deepEqual(seen, ["a0", "a0", "a1", "b0", "c0"]);
      inbox.add_credit(5);
      inbox.drain_credit();
      await once(inbox, "receiver_drained");
      assert.deepEqual([await inbox.body(), await (await receiver("ActiveMQ.DLQ")).body()], ["d", "b"]);
    });

    check("the anonymous relay reaches a dynamic node, presettled", async ({ sender, receiver }) => {
      const inbox = await receiver({ dynamic: true }, { snd_settle_mode: 1 });
      (await sender({ target: {}, snd_settle_mode: 1 })).send({ to: inbox.source.address, body: "hello" });
      const { message, delivery } = await inbox.take();
      assert.deepEqual([message.body, delivery.remote_settled], ["hello", true]);
    });

    check("a browser with a selector leaves the queue as it is, and a delayed message comes last", async ({ address, sender, receiver }) => {
      const delayed = { body: "late", message_annotations: { "x-opt-delivery-delay": 500 } };
      await send(await sender(address), delayed, ...[1, 2].map((n) => ({ body: `${n}`, application_properties: { n } })));
      assert.equal(await (await receiver({ address, distribution_mode: "copy", filter: rhea.filter.selector("n = 2") })).body(), "2");
      const inbox = await receiver(address);
      assert.deepEqual([await inbox.body(), await inbox.body(), await inbox.body()], ["1", "2", "late"]);
    });

    check("durable and shared subscriptions keep what comes while they are detached", async ({ address, sender, receiver }) => {
      for (const capabilities of [undefined, ["shared", "global"]]) {
        const source = { address: `topic://${address}`, durable: 2, expiry_policy: "never", capabilities };
        const first = await receiver(source, { name: address });
        first.detach();
        await once(first, "receiver_close");
        await send(await sender(source.address), "kept");
        const second = await receiver(source, { name: address });
        assert.equal(await second.body(), "kept");
        second.close();
        await once(second, "receiver_close");
      }
    });
  });
}
