import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Deque;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageEOFException;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * The Java clients of a broker that is being replaced.
 *
 * <p>{@code trade OLD NEW} obeys the orders on its input, and accounts for every message at the last.
 * {@code samples URL QUEUE} sends each kind of message, and {@code describe URL QUEUE} prints what a browser sees.
 */
public final class Shop {
    private static final ActiveMQTopic NEWS = new ActiveMQTopic("news");
    private static final String LIVE = "queue://orders,topic://news,topic://VirtualTopic.sales";
    private static final int STORED = 1500;
    private static final int FEW = 20;

    private final String oldUrl;
    private final String newUrl;
    private final Map<String, List<Integer>> received = new ConcurrentHashMap<>();
    private final Deque<Client> consumers = new ArrayDeque<>();
    private final Deque<Client> producers = new ArrayDeque<>();
    private final AtomicInteger sent = new AtomicInteger();
    private final Semaphore consumed = new Semaphore(0);
    private Client subscriber;

    private interface Step {
        void run() throws Exception;
    }

    private interface Work {
        Step begin(Session session) throws Exception;
    }

    /** Repeats a step on a connection and a thread of its own. */
    private static final class Client {
        private final Connection connection;
        private final Thread thread;
        private volatile boolean isStopped;

        Client(String url, String clientId, Work work) throws Exception {
            connection = connect(url, clientId);
            Step step = work.begin(connection.createSession(false, Session.AUTO_ACKNOWLEDGE));
            thread = new Thread(() -> {
                try {
                    while (!isStopped) {
                        step.run();
                    }
                } catch (Exception failure) {
                    failure.printStackTrace();
                    System.exit(1);
                }
            });
            thread.start();
        }

        void stop() throws Exception {
            isStopped = true;
            thread.join();
            connection.close();
        }
    }

    private Shop(String oldUrl, String newUrl) {
        this.oldUrl = oldUrl;
        this.newUrl = newUrl;
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "samples" -> sendSamples(arguments[1], new ActiveMQQueue(arguments[2]));
            case "describe" -> describe(arguments[1], new ActiveMQQueue(arguments[2]));
            default -> new Shop(arguments[1], arguments[2]).trade();
        }
        System.exit(0);
    }

    /** The client's own check for duplicates would hide the brokers'. */
    private static Connection connect(String url, String clientId) throws JMSException {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(url);
        factory.setCheckForDuplicates(false);
        factory.setTrustAllPackages(true);
        factory.setClientID(clientId);
        Connection connection = factory.createConnection();
        connection.start();
        return connection;
    }

    private void trade() throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String order = input.readLine(); order != null; order = input.readLine()) {
            switch (order) {
                case "begin" -> begin();
                case "move consumer" -> {
                    consumers.remove().stop();
                    consumers.add(consumer(newUrl, "orders"));
                }
                case "move producer" -> {
                    producers.remove().stop();
                    producers.add(producer(newUrl));
                }
                case "stop subscriber" -> subscriber.stop();
                case "start subscriber" -> subscriber = subscriber(newUrl, "online");
                default -> {
                    System.out.println(count());
                    return;
                }
            }
            consumed.drainPermits();
            consumed.acquire(50);
            System.out.println("ok");
        }
    }

    private void begin() throws Exception {
        subscriber(oldUrl, "offline").stop();
        consumer(oldUrl, "Consumer.books.VirtualTopic.sales").stop();
        Connection connection = connect(oldUrl + "?jms.redeliveryPolicy.maximumRedeliveries=0", null);
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(null);
        for (int number = 0; number < STORED; number++) {
            producer.send(new ActiveMQQueue("backlog"), session.createTextMessage(Integer.toString(number)));
        }
        for (int number = 0; number < FEW; number++) {
            producer.send(new ActiveMQQueue("poison"), session.createTextMessage(Integer.toString(number)));
            // Some jobs fire before the move, some around it and some after it.
            Message job = session.createTextMessage(Integer.toString(number));
            job.setLongProperty("AMQ_SCHEDULED_DELAY", 1 + 1000L * number);
            producer.send(new ActiveMQQueue("reminders"), job);
        }
        session.commit();
        MessageConsumer failing = session.createConsumer(new ActiveMQQueue("poison"));
        for (int number = 0; number < FEW; number++) {
            failing.receive();
            session.rollback();
        }
        connection.close();
        subscriber = subscriber(oldUrl, "online");
        for (int number = 0; number < 2; number++) {
            consumers.add(consumer(oldUrl, "orders"));
            producers.add(producer(oldUrl));
        }
    }

    private Client producer(String url) throws Exception {
        return new Client(url, null, session -> {
            MessageProducer producer = session.createProducer(null);
            return () -> {
                String number = Integer.toString(sent.getAndIncrement());
                for (String name : LIVE.split(",")) {
                    producer.send(ActiveMQDestination.createDestination(name, (byte) 0), session.createTextMessage(number));
                }
                Thread.sleep(5);
            };
        });
    }

    private Client consumer(String url, String queue) throws Exception {
        return new Client(url, null, session -> reading(queue, session.createConsumer(new ActiveMQQueue(queue))));
    }

    private Client subscriber(String url, String name) throws Exception {
        return new Client(url, name, session -> reading(name, session.createDurableSubscriber(NEWS, name)));
    }

    private Step reading(String name, MessageConsumer consumer) {
        List<Integer> numbers = received.computeIfAbsent(name, key -> Collections.synchronizedList(new ArrayList<>()));
        return () -> {
            if (consumer.receive(100) instanceof TextMessage message) {
                numbers.add(Integer.valueOf(message.getText()));
                consumed.release(name.equals("orders") ? 1 : 0);
            }
        };
    }

    private String count() throws Exception {
        for (Client producer : producers) {
            producer.stop();
        }
        Map<String, Integer> expected = new TreeMap<>(Map.of(
            "backlog", STORED, "ActiveMQ.DLQ", FEW, "reminders", FEW, "Consumer.books.VirtualTopic.sales", sent.get()));
        for (String queue : expected.keySet()) {
            consumers.add(consumer(newUrl, queue));
        }
        consumers.addAll(List.of(subscriber, subscriber(newUrl, "offline")));
        expected.putAll(Map.of("orders", sent.get(), "online", sent.get(), "offline", sent.get()));
        long deadline = System.nanoTime() + 60_000_000_000L;
        while (System.nanoTime() < deadline
            && expected.keySet().stream().anyMatch(name -> received.get(name).size() < expected.get(name))) {
            Thread.sleep(20);
        }
        for (Client consumer : consumers) {
            consumer.stop();
        }
        List<String> faults = new ArrayList<>();
        expected.forEach((name, count) -> {
            List<Integer> numbers = received.get(name);
            long distinct = numbers.stream().distinct().count();
            if (distinct != count || numbers.size() != count) {
                faults.add(name + " has lost " + (count - distinct) + " and doubled " + (numbers.size() - distinct));
            }
        });
        if (!received.get("backlog").equals(received.get("backlog").stream().sorted().toList())) {
            faults.add("the backlog is out of order");
        }
        return faults.isEmpty() ? "ok " + expected : faults.toString();
    }

    private static void sendSamples(String url, ActiveMQQueue queue) throws JMSException {
        Object[] values = {true, (byte) 5, (short) 5, 5, 5L, 0.1f, 2.0, Double.NaN, "\u00e9\u4e16"};
        for (boolean compresses : new boolean[] {false, true}) {
            Session session = connect(url + "?jms.useCompression=" + compresses, null).createSession(false, 1);
            BytesMessage bytes = session.createBytesMessage();
            bytes.writeBytes(new byte[] {0, -1});
            MapMessage map = session.createMapMessage();
            StreamMessage stream = session.createStreamMessage();
            for (Object value : values) {
                map.setObject(value.getClass().getName() + value, value);
                stream.writeObject(value);
            }
            map.setChar("char", 'c');
            stream.writeBytes(new byte[] {1});
            Message[] messages = {session.createMessage(), session.createTextMessage("a\nb"), session.createTextMessage(),
                bytes, map, stream, session.createObjectMessage(new HashMap<>(Map.of("a", 1)))};
            for (Message message : messages) {
                for (int index = 0; index < values.length; index++) {
                    message.setObjectProperty("p" + index, values[index]);
                }
                message.setStringProperty("JMSXGroupID", "g");
                message.setIntProperty("JMSXGroupSeq", 3);
                message.setJMSCorrelationID("c");
                message.setJMSType("t");
                message.setJMSReplyTo(NEWS);
                session.createProducer(queue).send(message, DeliveryMode.PERSISTENT, 7, 3_600_000);
            }
        }
    }

    private static void describe(String url, ActiveMQQueue queue) throws JMSException {
        for (Object item : listOf(connect(url, null).createSession(false, 1).createBrowser(queue).getEnumeration())) {
            Message message = (Message) item;
            List<Object> parts = new ArrayList<>(List.of(message.getJMSMessageID(), message.getJMSTimestamp(),
                message.getJMSExpiration(), message.getJMSPriority(), message.getJMSDeliveryMode(), message.getJMSType(),
                message.getJMSCorrelationID(), message.getJMSReplyTo(), message.getStringProperty("JMSXGroupID"),
                message.getIntProperty("JMSXGroupSeq"), message.getClass().getSimpleName()));
            for (int index = 0; message.propertyExists("p" + index); index++) {
                parts.add(typed(message.getObjectProperty("p" + index)));
            }
            parts.add(body(message));
            System.out.println(parts.toString().replace('\n', '|'));
        }
    }

    private static Object body(Message message) throws JMSException {
        List<String> values = new ArrayList<>();
        try {
            while (message instanceof StreamMessage stream) {
                values.add(typed(stream.readObject()));
            }
            while (message instanceof BytesMessage bytes) {
                values.add(typed(bytes.readByte()));
            }
        } catch (MessageEOFException end) {
            return values;
        }
        if (message instanceof MapMessage map) {
            for (Object name : listOf(map.getMapNames())) {
                values.add(name + "=" + typed(map.getObject((String) name)));
            }
            return values.stream().sorted().toList();
        }
        return message instanceof ObjectMessage object ? object.getObject()
            : message instanceof TextMessage text ? text.getText() : "";
    }

    private static List<?> listOf(Enumeration<?> items) {
        return Collections.list(items);
    }

    private static String typed(Object value) {
        return value.getClass().getSimpleName() + " " + (value instanceof byte[] bytes ? Arrays.toString(bytes) : value);
    }
}
