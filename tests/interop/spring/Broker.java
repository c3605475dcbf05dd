import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A wireloop process that keeps its port and its data when it is started again. */
final class Broker {
    private static final Pattern LISTENING = Pattern.compile("listening on (tcp://[0-9.]+:[0-9]+)\\s");
    private static final long PATIENCE_NANOS = 60_000_000_000L;

    private final String binary;
    private final Path directory;
    private String url = "tcp://127.0.0.1:0";
    private volatile Process process;

    private Broker(String binary, Path directory) {
        this.binary = binary;
        this.directory = directory;
    }

    interface Test {
        void run(Broker broker) throws Exception;
    }

    /** Runs a test with the arguments BINARY and DIRECTORY, and ends the program. */
    static void test(String[] arguments, Test test) throws IOException {
        Broker broker = new Broker(arguments[0], Files.createDirectories(Path.of(arguments[1])));
        try {
            broker.start();
            Runtime.getRuntime().addShutdownHook(new Thread(broker::kill));
            test.run(broker);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.err.print(Files.readString(broker.log()));
            broker.kill();
            System.exit(1);
        }
        System.exit(0);
    }

    String url() {
        return url;
    }

    void start() throws Exception {
        process = new ProcessBuilder(binary, "serve", "--listen", url, "--data", directory.resolve("data").toString())
            .redirectErrorStream(true).redirectOutput(log().toFile()).start();
        await("the broker to listen", () -> {
            Matcher line = LISTENING.matcher(Files.readString(log()));
            if (!line.find()) {
                check("the broker is running", process.isAlive());
                return false;
            }
            url = line.group(1);
            return true;
        });
    }

    /** With SIGKILL. */
    void kill() {
        process.destroyForcibly().onExit().join();
    }

    private Path log() {
        return directory.resolve("log");
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            check("no endless wait for " + what, System.nanoTime() - start < PATIENCE_NANOS);
            Thread.sleep(10);
        }
    }

    static void check(String expectation, boolean holds) {
        if (!holds) {
            throw new AssertionError("expected: " + expectation);
        }
    }
}
