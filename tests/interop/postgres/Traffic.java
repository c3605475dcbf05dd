import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.XATransactionId;

/**
 * Sends, transacts and subscribes while the caller breaks things, and accounts for every message at the end. It answers
 * each line of its input once every client has made progress, and ends with its input.
 */
public final class Traffic {
    private static final int BATCH = 5;
    private static final int PROGRESS = 20;
    private static final ActiveMQTopic NEWS = new ActiveMQTopic("news");

    private final String url;
    private final List<Semaphore> progress = new ArrayList<>();
    private final Set<Integer> confirmedBatches = new HashSet<>();
    private volatile boolean isDone;

    private interface Step {
        void run(int number) throws Exception;
    }

    private interface XaCall {
        void run() throws XAException;
    }

    private Traffic(String url) {
        // The client's own check for duplicates would hide the broker's.
        this.url = url + "&jms.checkForDuplicates=false&jms.redeliveryPolicy.maximumRedeliveries=-1"
            + "&jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.watchTopicAdvisories=false&jms.prefetchPolicy.all=10";
    }

    public static void main(String[] arguments) throws Exception {
        new Traffic(arguments[0]).run();
        System.exit(0);
    }

    private void run() throws Exception {
        Session main = session("main", false);
        main.createDurableSubscriber(NEWS, "offline").close();
        Session copying = session("copier", true);
        MessageConsumer online = copying.createDurableSubscriber(NEWS, "online");
        XAConnection xa = new ActiveMQXAConnectionFactory(url).createXAConnection();
        List<FutureTask<Integer>> clients = List.of(
            repeat(sender("queue://plain,queue://jobs,topic://news")), repeat(batcher()),
            repeat(copier(copying, online)), repeat(xaWorker(xa)));

        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        while (input.readLine() != null) {
            progress.forEach(Semaphore::drainPermits);
            for (Semaphore steps : progress) {
                steps.acquire(PROGRESS);
            }
            System.out.println("progress");
        }
        isDone = true;
        for (FutureTask<Integer> client : clients) {
            client.get();
        }
        online.close();
        xa.close();
        List<Integer> sent = IntStream.range(0, clients.get(0).get()).boxed().toList();
        expect("plain", sent, drain(main, queue("plain")));
        expect("the offline subscription", sent, drain(main, main.createDurableSubscriber(NEWS, "offline"), NEWS));
        List<Integer> copied = drain(main, queue("copies"));
        copied.addAll(take(copying.createDurableSubscriber(NEWS, "online")));
        expect("the online subscription", sent, copied.stream().sorted().toList());
        List<Integer> worked = drain(main, queue("results"));
        worked.addAll(drain(main, queue("jobs")));
        expect("the XA worker", sent, worked.stream().sorted().toList());

        List<Integer> batched = drain(main, queue("batches"));
        Set<Integer> batches = new TreeSet<>(confirmedBatches);
        batched.forEach(number -> batches.add(number / BATCH));
        expect("the transactions",
            batches.stream().flatMap(batch -> IntStream.range(batch * BATCH, (batch + 1) * BATCH).boxed()).toList(), batched);
        System.out.println("ok " + sent.size() + " messages and " + batches.size() + " transactions");
    }

    private FutureTask<Integer> repeat(Step step) {
        Semaphore steps = new Semaphore(0);
        progress.add(steps);
        Callable<Integer> loop = () -> {
            int count = 0;
            try {
                for (; !isDone; steps.release()) {
                    step.run(count++);
                }
            } catch (Exception failure) {
                failure.printStackTrace();
                System.exit(1);
            }
            return count;
        };
        FutureTask<Integer> task = new FutureTask<>(loop);
        new Thread(task).start();
        return task;
    }

    private Step sender(String destinations) throws JMSException {
        Session session = session("sender", false);
        MessageProducer producer = session.createProducer(queue(destinations));
        return number -> producer.send(session.createTextMessage(String.valueOf(number)));
    }

    /** A commit that fails may have taken effect, but only as a whole. */
    private Step batcher() throws JMSException {
        Session session = session("batcher", true);
        MessageProducer producer = session.createProducer(queue("batches"));
        return batch -> {
            List<String> texts = IntStream.range(batch * BATCH, (batch + 1) * BATCH).mapToObj(String::valueOf).toList();
            if (commits(session, producer, texts)) {
                confirmedBatches.add(batch);
            }
        };
    }

    private Step copier(Session session, MessageConsumer consumer) throws JMSException {
        MessageProducer producer = session.createProducer(queue("copies"));
        return ignored -> {
            TextMessage message = next(consumer);
            if (message != null) {
                commits(session, producer, List.of(message.getText()));
            }
        };
    }

    /** After a failure the worker acts as a transaction manager does: it ends the branches that the broker still has. */
    private Step xaWorker(XAConnection connection) throws JMSException {
        connection.start();
        XASession session = connection.createXASession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(queue("jobs"));
        MessageProducer producer = session.createProducer(queue("results"));
        return number -> {
            XATransactionId id = new XATransactionId();
            id.setGlobalTransactionId(String.valueOf(number).getBytes(StandardCharsets.UTF_8));
            id.setBranchQualifier(new byte[] {1});
            boolean isDecided = false;
            try {
                resource.start(id, XAResource.TMNOFLAGS);
                TextMessage job = next(consumer);
                if (job != null) {
                    producer.send(session.createTextMessage(job.getText()));
                }
                resource.end(id, XAResource.TMSUCCESS);
                isDecided = resource.prepare(id) == XAResource.XA_OK;
                if (isDecided) {
                    resource.commit(id, false);
                }
            } catch (JMSException rollbackOnly) {
                abandon(() -> resource.end(id, XAResource.TMFAIL));
                abandon(() -> resource.rollback(id));
            } catch (XAException failure) {
                for (Xid branch : resource.recover(XAResource.TMSTARTRSCAN)) {
                    if (isDecided) {
                        resource.commit(branch, false);
                    } else {
                        resource.rollback(branch);
                    }
                }
                if (!isDecided) {
                    abandon(() -> resource.rollback(id));
                }
            }
        };
    }

    private static void abandon(XaCall call) {
        try {
            call.run();
        } catch (XAException unknown) {
            // The broker has rolled the branch back already.
        }
    }

    private TextMessage next(MessageConsumer consumer) throws JMSException {
        Message message = null;
        while (message == null && !isDone) {
            message = consumer.receive(100);
        }
        return (TextMessage) message;
    }

    private static boolean commits(Session session, MessageProducer producer, List<String> texts) throws JMSException {
        try {
            for (String text : texts) {
                producer.send(session.createTextMessage(text));
            }
            session.commit();
            return true;
        } catch (JMSException failure) {
            session.rollback();
            return false;
        }
    }

    private Session session(String name, boolean isTransacted) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        connection.setClientID(name);
        connection.start();
        return connection.createSession(isTransacted, Session.AUTO_ACKNOWLEDGE);
    }

    private static ActiveMQQueue queue(String name) {
        return new ActiveMQQueue(name);
    }

    private static List<Integer> drain(Session session, ActiveMQQueue queue) throws JMSException {
        return drain(session, session.createConsumer(queue), queue);
    }

    private static List<Integer> drain(Session session, MessageConsumer consumer, javax.jms.Destination from)
        throws JMSException {
        session.createProducer(from).send(session.createTextMessage("end"));
        return take(consumer);
    }

    private static List<Integer> take(MessageConsumer consumer) throws JMSException {
        List<Integer> numbers = new ArrayList<>();
        for (String text; !(text = ((TextMessage) consumer.receive()).getText()).equals("end");) {
            numbers.add(Integer.valueOf(text));
        }
        return numbers;
    }

    private static void expect(String what, List<Integer> expected, List<Integer> found) {
        if (!expected.equals(found)) {
            int at = 0;
            while (at < Math.min(expected.size(), found.size()) && expected.get(at).equals(found.get(at))) {
                at++;
            }
            System.out.println("FAIL " + what + ": " + found.size() + " messages in place of " + expected.size()
                + ", and from place " + at + " on " + found.subList(at, Math.min(found.size(), at + 5)));
            System.exit(1);
        }
    }
}
