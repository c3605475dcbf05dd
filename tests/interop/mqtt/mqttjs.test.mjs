import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import mqtt from "mqtt";

for (const [protocolId, protocolVersion] of [["MQIsdp", 3], ["MQTT", 4], ["MQTT", 5]]) {
  test(`level ${protocolVersion} carries every QoS over WebSocket`, { timeout: 30_000 }, async (context) => {
    const client = await mqtt.connectAsync(process.env.WEBSOCKET_URL, { protocolId, protocolVersion, reconnectPeriod: 0 });
    context.after(() => client.endAsync());
    await client.subscribeAsync("web/+", { qos: 2 });
    for (const qos of [0, 1, 2]) {
      const [sent, arrival] = [Buffer.alloc(300_000 * qos, 0xff), once(client, "message")];
      await client.publishAsync(`web/${qos}`, sent, { qos });
      const [topic, payload, packet] = await arrival;
      assert.deepEqual([topic, packet.qos, payload.equals(sent)], [`web/${qos}`, qos, true]);
    }
  });
}
