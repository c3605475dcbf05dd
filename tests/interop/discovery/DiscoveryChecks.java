import java.net.DatagramPacket;
import java.net.InetSocketAddress;
import java.net.MulticastSocket;
import java.net.NetworkInterface;
import java.nio.charset.StandardCharsets;
import javax.jms.Connection;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Runs only inside the namespace that `run` makes, where the fixed ports are free. */
public final class DiscoveryChecks {
    private DiscoveryChecks() {}

    public static void main(String[] arguments) throws Exception {
        try (MulticastSocket group = new MulticastSocket(6155)) {
            group.joinGroup(new InetSocketAddress("239.255.2.3", 0), NetworkInterface.getByName("lo"));
            group.setSoTimeout(30_000);
            check(arguments[0], group, "0.0.0.0", "192.0.2.1", "default", "");
            check(arguments[0], group, "127.0.0.1", "127.0.0.1", "blue", "?group=blue");
        }
    }

    private static void check(
            String program, MulticastSocket group, String bound, String announced, String name, String options)
            throws Exception {
        Process broker = new ProcessBuilder(
                program, "serve", "--memory", "--allow-anonymous",
                "--listen", "tcp://127.0.0.1:61600",
                "--listen", "tcp://" + bound + ":61616?discoveryUri=multicast://default" + options)
            .inheritIO().start();
        try {
            String alive = name + ".ActiveMQ-4.alive.%localhost%tcp://" + announced + ":61616";
            expect(alive, next(group));
            expect(alive, next(group));

            Connection connection =
                new ActiveMQConnectionFactory("discovery:(multicast://default" + options + ")").createConnection();
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            session.createProducer(session.createQueue("q")).send(session.createTextMessage("found"));
            expect("found", ((TextMessage) session.createConsumer(session.createQueue("q")).receive(30_000)).getText());
            connection.close();

            broker.destroy();
            // The listener that has no discovery URI is never among these.
            String last = next(group);
            while (last.equals(alive)) {
                last = next(group);
            }
            expect(alive.replace("alive", "dead"), last);
            System.out.println("ok   a listener on " + bound + " is found in the group " + name + ", and says goodbye");
        } finally {
            broker.destroyForcibly().waitFor();
        }
    }

    private static String next(MulticastSocket group) throws Exception {
        DatagramPacket packet = new DatagramPacket(new byte[8192], 8192);
        group.receive(packet);
        return new String(packet.getData(), 0, packet.getLength(), StandardCharsets.UTF_8);
    }

    private static void expect(String expected, String actual) {
        if (!expected.equals(actual)) {
            throw new AssertionError("expected " + expected + ", but got " + actual);
        }
    }
}
