import java.io.BufferedReader;
import java.io.IOException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.jms.Connection;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Kills the serving broker in the middle of confirmed sends, each time with a standby waiting for its port. */
public final class TakeOver {
    private static final int KILLS = 5;
    private static final int SENDS_BETWEEN_KILLS = 200;

    private TakeOver() {}

    public static void main(String[] arguments) throws Exception {
        Runtime.getRuntime().addShutdownHook(
            new Thread(() -> ProcessHandle.current().children().forEach(ProcessHandle::destroyForcibly)));
        Process serving = serve(arguments, "tcp://127.0.0.1:0");
        String url = awaitLine(serving, "listening on ");
        // The client's own check for duplicates would hide the broker's.
        Connection connection = new ActiveMQConnectionFactory(
            "failover:(" + url + ")?maxReconnectDelay=50&jms.checkForDuplicates=false").createConnection();
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(session.createQueue("q"));

        Semaphore confirmed = new Semaphore(0);
        AtomicBoolean isDone = new AtomicBoolean();
        FutureTask<Integer> sending = new FutureTask<>(() -> {
            int count = 0;
            while (!isDone.get()) {
                producer.send(session.createTextMessage(String.valueOf(count++)));
                confirmed.release();
            }
            producer.send(session.createTextMessage("end"));
            return count;
        });
        new Thread(sending).start();
        for (int kill = 0; kill < KILLS; kill++) {
            Process standby = serve(arguments, url);
            awaitLine(standby, "waiting on standby");
            confirmed.drainPermits();
            confirmed.acquire(SENDS_BETWEEN_KILLS);
            serving.destroyForcibly().waitFor();
            serving = standby;
            awaitLine(serving, "started");
        }
        isDone.set(true);

        int count = sending.get();
        MessageConsumer consumer = session.createConsumer(session.createQueue("q"));
        for (int number = 0; number <= count; number++) {
            String text = ((TextMessage) consumer.receive()).getText();
            if (!text.equals(number == count ? "end" : String.valueOf(number))) {
                System.out.println("FAIL message " + text + " came in place " + number + " of " + count);
                System.exit(1);
            }
        }
        connection.close();
        System.out.println("ok   " + count + " messages came once and in order through " + KILLS + " take-overs");
    }

    private static Process serve(String[] arguments, String url) throws IOException {
        return new ProcessBuilder(arguments[0], "serve", "--data", arguments[1], "--listen", url).start();
    }

    /** Returns the rest of the next line of the log that has this text. */
    private static String awaitLine(Process broker, String text) throws IOException {
        BufferedReader log = broker.errorReader();
        for (String line = log.readLine(); line != null; line = log.readLine()) {
            if (line.contains(text)) {
                return line.substring(line.indexOf(text) + text.length());
            }
        }
        throw new IOException("the broker ended before it logged: " + text);
    }
}
