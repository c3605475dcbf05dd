import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.SecureRandom;
import java.security.cert.CertificateFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.KeyManager;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.TrustManagerFactory;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQSslConnectionFactory;

/** The broker that `run` has started in the current directory. */
final class Broker {
    private static final char[] STORE_PASSWORD = "changeit".toCharArray();

    private final String pid;
    private final List<ActiveMQConnection> connections = new ArrayList<>();

    Broker(String pid) {
        this.pid = pid;
    }

    /** Waits for a line of the log, and returns its first group. */
    String logged(String pattern) throws Exception {
        for (int attempt = 0; attempt < 3000; attempt++) {
            Matcher line = Pattern.compile(pattern).matcher(Files.readString(Path.of("log")));
            if (line.find()) {
                return line.group(line.groupCount());
            }
            Thread.sleep(10);
        }
        throw new AssertionError("the log has no " + pattern);
    }

    void reload(String settings) throws Exception {
        Files.writeString(Path.of("wireloop.toml"), settings);
        new ProcessBuilder("sh", "-c", "kill -HUP " + pid).start().waitFor();
    }

    ActiveMQConnection connect(String user) throws Exception {
        return connect(user, user + "-secret");
    }

    ActiveMQConnection connect(String user, String password) throws Exception {
        return connect(logged(" on ssl://(\\S+)\n"), null, user, password);
    }

    /** To the listener that needs a client certificate. */
    ActiveMQConnection connectWithKeyStore(String name) throws Exception {
        KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        keys.init(name == null ? null : KeyStore.getInstance(Path.of(name).toFile(), STORE_PASSWORD), STORE_PASSWORD);
        return connect(logged(" on nio\\+ssl://(\\S+)\n"), keys.getKeyManagers(), "root", "root-secret");
    }

    private ActiveMQConnection connect(String address, KeyManager[] keys, String user, String password)
            throws Exception {
        KeyStore roots = KeyStore.getInstance("PKCS12");
        roots.load(null, null);
        try (InputStream pem = Files.newInputStream(Path.of("authority.pem"))) {
            roots.setCertificateEntry("authority", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(roots);
        ActiveMQSslConnectionFactory factory = new ActiveMQSslConnectionFactory("ssl://" + address);
        factory.setKeyAndTrustManagers(keys, trust.getTrustManagers(), new SecureRandom());
        ActiveMQConnection connection = (ActiveMQConnection) factory.createConnection(user, password);
        connections.add(connection);
        connection.start();
        return connection;
    }

    void closeConnections() {
        for (ActiveMQConnection connection : connections) {
            try {
                connection.close();
            } catch (javax.jms.JMSException closedAlready) {
                // Some checks have the broker close theirs.
            }
        }
        connections.clear();
    }
}
