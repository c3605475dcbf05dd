import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;

/**
 * Prints what JMS sees of some messages, a line for each, and answers the last with one message of each type.
 * usage: Mirror URL DESTINATION COUNT
 */
public final class Mirror {
    private static final String TEXT = "gr\u00fc\u00df \ud83d\ude00";

    private Mirror() {}

    public static void main(String[] args) throws JMSException, java.io.IOException {
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            MessageConsumer consumer = session.createConsumer(
                    ActiveMQDestination.createDestination(args[1], ActiveMQDestination.QUEUE_TYPE));
            System.out.println("ready");
            Message last = null;
            for (int left = Integer.parseInt(args[2]); left > 0; left--) {
                last = consumer.receive(20_000);
                System.out.println(describe((ActiveMQMessage) last));
            }
            answer(session, last);
        } finally {
            connection.close();
        }
    }

    private static String describe(ActiveMQMessage message) throws JMSException, java.io.IOException {
        StringBuilder line = new StringBuilder().append(message.getJMSDestination()).append('|').append(body(message));
        line.append("|persistent=").append(message.isPersistent()).append("|priority=").append(message.getPriority());
        line.append("|correlation=").append(message.getJMSCorrelationID()).append("|type=").append(message.getJMSType());
        line.append("|id=").append(message.getJMSMessageID()).append("|group=").append(message.getGroupID());
        for (String name : message.getProperties().keySet()) {
            Object value = message.getObjectProperty(name);
            line.append('|').append(name).append(value == null ? "" : ":" + value.getClass().getSimpleName());
            line.append('=').append(value);
        }
        return line.toString();
    }

    private static String body(Message message) throws JMSException {
        if (message instanceof TextMessage text) {
            return "text=" + text.getText();
        } else if (message instanceof MapMessage map) {
            return "map=" + map.getObject("count");
        } else if (message instanceof StreamMessage stream) {
            return "stream=" + stream.readObject();
        }
        byte[] bytes = new byte[(int) ((BytesMessage) message).getBodyLength()];
        ((BytesMessage) message).readBytes(bytes);
        return "bytes=" + java.util.HexFormat.of().formatHex(bytes);
    }

    private static void answer(Session session, Message request) throws JMSException {
        TextMessage text = session.createTextMessage(TEXT);
        text.setJMSCorrelationID(request.getJMSCorrelationID());
        text.setJMSType("answer");
        text.setIntProperty("count", 3);
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {0, -1});
        MapMessage map = session.createMapMessage();
        map.setLong("count", 3);
        StreamMessage stream = session.createStreamMessage();
        stream.writeString(TEXT);
        stream.writeShort((short) 7);
        MessageProducer producer = session.createProducer(request.getJMSReplyTo());
        for (Message message : new Message[] {text, bytes, map, stream}) {
            producer.send(message);
        }
    }
}
