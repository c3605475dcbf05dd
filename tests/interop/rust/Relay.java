import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import javax.jms.BytesMessage;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQMessage;

/**
 * Checks the samples of tests/client/any_broker/bodies.rs as Java reads them, and answers each with one that Java
 * has built. Usage: Relay URL FROM_QUEUE TO_QUEUE
 */
public final class Relay {
    private static final String TEXT = "a\0\u00e9\u20ac\ud83d\ude00";
    private static final byte[] BYTES = {0, 1, -1};
    private static final Map<String, Object> PROPERTIES = new LinkedHashMap<>();
    private static final Map<String, Object> VALUES = new LinkedHashMap<>();
    private static final Map<String, Object> ENTRIES = new LinkedHashMap<>();

    static {
        PROPERTIES.put("boolean", true);
        PROPERTIES.put("byte", (byte) -1);
        PROPERTIES.put("short", (short) -2);
        PROPERTIES.put("int", -3);
        PROPERTIES.put("long", Long.MIN_VALUE);
        PROPERTIES.put("float", 0.5f);
        PROPERTIES.put("double", 0.1);
        PROPERTIES.put("string", TEXT);
        VALUES.putAll(PROPERTIES);
        VALUES.put("char", '\u20ac');
        VALUES.put("bytes", new byte[] {0, -1});
        ENTRIES.putAll(VALUES);
        ENTRIES.put("nested", Map.of(TEXT, List.of(TEXT, 1)));
        ENTRIES.put("big", "\u20ac".repeat(30_000));
    }

    private Relay() {}

    public static void main(String[] args) throws JMSException {
        ActiveMQConnection connection = (ActiveMQConnection) new ActiveMQConnectionFactory(args[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            MessageConsumer from = session.createConsumer(session.createQueue(args[1]));
            MessageProducer to = session.createProducer(session.createQueue(args[2]));
            for (boolean compressed : new boolean[] {false, true}) {
                connection.setUseCompression(compressed);
                for (Message own : samples(session)) {
                    Message theirs = Objects.requireNonNull(from.receive(60_000), "a message is missing");
                    expect(own.getClass(), theirs.getClass());
                    boolean hasBody = own.getClass() != ActiveMQMessage.class;
                    expect(compressed && hasBody, ((ActiveMQMessage) theirs).isCompressed());
                    checkBody(theirs);
                    for (Map.Entry<String, Object> property : PROPERTIES.entrySet()) {
                        expect(property.getValue(), theirs.getObjectProperty(property.getKey()));
                        own.setObjectProperty(property.getKey(), property.getValue());
                    }
                    to.send(own);
                }
            }
        } finally {
            connection.close();
        }
    }

    private static List<Message> samples(Session session) throws JMSException {
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(BYTES);
        MapMessage map = session.createMapMessage();
        for (Map.Entry<String, Object> entry : ENTRIES.entrySet()) {
            map.setObject(entry.getKey(), entry.getValue());
        }
        StreamMessage stream = session.createStreamMessage();
        for (Object value : VALUES.values()) {
            stream.writeObject(value);
        }
        return List.of(session.createMessage(), session.createTextMessage(TEXT), bytes, map, stream,
                session.createObjectMessage("hi"));
    }

    private static void checkBody(Message message) throws JMSException {
        if (message instanceof TextMessage text) {
            expect(TEXT, text.getText());
        } else if (message instanceof BytesMessage bytes) {
            byte[] body = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(body);
            expect(BYTES, body);
        } else if (message instanceof MapMessage map) {
            for (Map.Entry<String, Object> entry : ENTRIES.entrySet()) {
                expect(entry.getValue(), map.getObject(entry.getKey()));
            }
        } else if (message instanceof StreamMessage stream) {
            for (Object value : VALUES.values()) {
                expect(value, stream.readObject());
            }
        } else if (message instanceof ObjectMessage object) {
            expect("hi", object.getObject());
        }
    }

    private static void expect(Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError("expected, then actual: " + Arrays.deepToString(new Object[] {expected, actual}));
        }
    }
}
