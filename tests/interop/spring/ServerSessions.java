import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import javax.jms.Connection;
import javax.jms.ConnectionConsumer;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.ServerSession;
import javax.jms.ServerSessionPool;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Connection consumers feed pools of transacted sessions, whose acks arrive out of order. */
public final class ServerSessions {
    private static final int MESSAGES = 300;
    private static final int PREFETCH = 10;

    public static void main(String[] arguments) throws Exception {
        Broker.test(arguments, ServerSessions::run);
    }

    private static void run(Broker broker) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(broker.url()
            + "?jms.clientID=server&jms.nonBlockingRedelivery=true&jms.redeliveryPolicy.initialRedeliveryDelay=1")
            .createConnection();
        List<Exception> failures = new CopyOnWriteArrayList<>();
        connection.setExceptionListener(failures::add);
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);

        Queue queue = session.createQueue("work");
        send(session, queue);
        Pool pool = new Pool(connection, failures);
        pool.drain(connection.createConnectionConsumer(queue, "n % 3 <> 0", pool, PREFETCH), numbers(false));
        MessageConsumer rest = session.createConsumer(queue);
        for (int expected : numbers(true)) {
            Message message = rest.receive(60_000);
            Broker.check("message " + expected + " is next", message != null && message.getIntProperty("n") == expected);
        }
        rest.close();
        Broker.check("an empty queue", !session.createBrowser(queue).getEnumeration().hasMoreElements());

        Topic topic = session.createTopic("news");
        session.createDurableSubscriber(topic, "bean", "n % 3 = 0", false).close();
        send(session, topic);
        pool = new Pool(connection, failures);
        pool.drain(connection.createDurableConnectionConsumer(topic, "bean", "n % 3 = 0", pool, PREFETCH), numbers(true));
        send(session, topic);
        Message next = session.createDurableSubscriber(topic, "bean", "n % 3 = 0", false).receive(60_000);
        Broker.check("only new messages", next != null && next.getIntProperty("n") == 0 && !next.getJMSRedelivered());

        connection.close();
        Broker.check("no failure, but " + failures, failures.isEmpty());
        System.out.println("ok: server session pools consumed a queue and a durable subscription");
    }

    private static List<Integer> numbers(boolean multiplesOfThree) {
        return IntStream.range(0, MESSAGES).filter(n -> n % 3 == 0 == multiplesOfThree).boxed().toList();
    }

    private static void send(Session session, Destination destination) throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        for (int n = 0; n < MESSAGES; n++) {
            Message message = session.createMessage();
            message.setIntProperty("n", n);
            producer.send(message);
        }
    }

    private static final class Pool implements ServerSessionPool {
        private final Deque<ServerSession> idle = new ConcurrentLinkedDeque<>();
        private final List<Integer> committed = new CopyOnWriteArrayList<>();
        private final Set<Integer> rolledBack = ConcurrentHashMap.newKeySet();
        private final Connection connection;
        private final List<Exception> failures;

        Pool(Connection connection, List<Exception> failures) {
            this.connection = connection;
            this.failures = failures;
        }

        /** It grows instead of waiting, because the calling thread also reads the answers to commits. */
        @Override
        public ServerSession getServerSession() throws JMSException {
            ServerSession worker = idle.poll();
            return worker != null ? worker : new Worker(connection.createSession(true, Session.SESSION_TRANSACTED));
        }

        void drain(ConnectionConsumer consumer, List<Integer> expected) throws Exception {
            Broker.await("the pool", () -> committed.size() >= expected.size() || !failures.isEmpty());
            consumer.close();
            Broker.check("no failure, but " + failures, failures.isEmpty());
            Broker.check("each message once, but " + committed, committed.stream().sorted().toList().equals(expected));
            Broker.check("rollbacks", !rolledBack.isEmpty());
        }

        private final class Worker implements ServerSession {
            private final Session session;
            private final List<Message> delivered = new ArrayList<>();

            Worker(Session session) throws JMSException {
                this.session = session;
                session.setMessageListener(delivered::add);
            }

            @Override
            public Session getSession() {
                return session;
            }

            @Override
            public void start() {
                new Thread(this::work).start();
            }

            private void work() {
                try {
                    session.run();
                    List<Integer> numbers = new ArrayList<>();
                    for (Message message : delivered) {
                        numbers.add(message.getIntProperty("n"));
                    }
                    delivered.clear();
                    if (numbers.stream().anyMatch(n -> n % 25 == 0 && rolledBack.add(n))) {
                        session.rollback();
                    } else {
                        session.commit();
                        committed.addAll(numbers);
                    }
                } catch (JMSException failure) {
                    failures.add(failure);
                }
                idle.add(this);
            }
        }
    }
}
