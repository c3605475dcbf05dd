import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

/**
 * A transacted listener turns orders into invoices. The broker is killed while its transactions are open and a
 * template is sending, and still each order gets exactly one invoice.
 */
public final class SpringRestart {
    private static final int ORDERS = 400;
    private static final int HANDLED_BEFORE_THE_CRASH = 80;

    private final AtomicInteger sent = new AtomicInteger();
    private final AtomicInteger handled = new AtomicInteger();
    private final Set<Integer> failedOnce = ConcurrentHashMap.newKeySet();
    private final CompletableFuture<Void> crashed = new CompletableFuture<>();

    public static void main(String[] arguments) throws Exception {
        Broker.test(arguments, new SpringRestart()::run);
    }

    private void run(Broker broker) throws Exception {
        // The template leaves reconnecting to the client, and the container does it by itself.
        JmsTemplate template = new JmsTemplate(new CachingConnectionFactory(
            new ActiveMQConnectionFactory("failover:(" + broker.url() + ")?maxReconnectDelay=100")));
        template.setReceiveTimeout(60_000);
        send(template, 0, ORDERS / 2);
        DefaultMessageListenerContainer container = listen(broker.url());

        Broker.await("the first orders", () -> handled.get() > HANDLED_BEFORE_THE_CRASH);
        CompletableFuture<Void> sender = CompletableFuture.runAsync(() -> send(template, ORDERS / 2, ORDERS));
        Broker.await("the sender", () -> sent.get() > ORDERS / 2 + 10);
        broker.kill();
        crashed.complete(null);
        broker.start();
        sender.join();

        Set<Integer> invoices = new TreeSet<>();
        while (invoices.size() < ORDERS) {
            Object invoice = template.receiveAndConvert("invoices");
            Broker.check("more than " + invoices.size() + " invoices", invoice != null);
            Broker.check("one invoice for order " + invoice, invoices.add(Integer.valueOf((String) invoice)));
        }
        Message reply = template.sendAndReceive("orders", session -> session.createTextMessage("-1"));
        Broker.check("a reply on a temporary queue", reply != null && ((TextMessage) reply).getText().equals("-1"));

        container.shutdown();
        Broker.check("rollbacks", failedOnce.size() == ORDERS / 20);
        for (String queue : List.of("orders", "invoices", "ActiveMQ.DLQ")) {
            boolean isEmpty = template.browse(queue, (session, browser) -> !browser.getEnumeration().hasMoreElements());
            Broker.check(queue + " is empty", isEmpty);
        }
        System.out.println("ok: Spring made one invoice for each of " + ORDERS + " orders, through a crash");
    }

    private void send(JmsTemplate template, int first, int end) {
        for (int order = first; order < end; order++) {
            template.convertAndSend("orders", Integer.toString(order));
            sent.incrementAndGet();
        }
    }

    private DefaultMessageListenerContainer listen(String url) {
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(new ActiveMQConnectionFactory(
            url + "?jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0"));
        container.setDestinationName("orders");
        container.setSessionTransacted(true);
        container.setConcurrentConsumers(3);
        container.setRecoveryInterval(100);
        container.setMessageListener((SessionAwareMessageListener<TextMessage>) this::invoice);
        container.afterPropertiesSet();
        container.start();
        return container;
    }

    private void invoice(TextMessage order, Session session) throws JMSException {
        int number = Integer.parseInt(order.getText());
        session.createProducer(number < 0 ? order.getJMSReplyTo() : session.createQueue("invoices"))
            .send(session.createTextMessage(order.getText()));
        if (handled.incrementAndGet() > HANDLED_BEFORE_THE_CRASH) {
            crashed.join();
        }
        if (number % 20 == 0 && failedOnce.add(number)) {
            throw new IllegalStateException("the invoice is rolled back with its order");
        }
    }
}
