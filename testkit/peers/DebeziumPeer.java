import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/**
 * Runs Debezium's engine, and publishes each batch of its changes to a queue with confirms.
 *
 * <p>Arguments: the broker's URL, the queue, and then Debezium's settings as KEY=VALUE.
 */
public class DebeziumPeer {
    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        Channel channel = factory.newConnection().createChannel();
        channel.confirmSelect();
        Properties settings = new Properties();
        for (int at = 2; at < arguments.length; at++) {
            String[] pair = arguments[at].split("=", 2);
            settings.setProperty(pair[0], pair[1]);
        }
        DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> publish = (changes, committer) -> {
            try {
                for (ChangeEvent<String, String> change : changes) {
                    byte[] body = change.value().getBytes(StandardCharsets.UTF_8);
                    channel.basicPublish("", arguments[1], MessageProperties.PERSISTENT_BASIC, body);
                }
                channel.waitForConfirmsOrDie();
            } catch (java.io.IOException error) {
                throw new java.io.UncheckedIOException(error);
            }
            for (ChangeEvent<String, String> change : changes) {
                committer.markProcessed(change);
            }
            committer.markBatchFinished();
        };
        // SIGTERM is how a run ends well.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> Runtime.getRuntime().halt(0)));
        DebeziumEngine.CompletionCallback ended = (success, message, error) -> {
            System.err.println(message + ": " + error);
            Runtime.getRuntime().halt(1);
        };
        DebeziumEngine.create(Json.class).using(settings).using(ended).notifying(publish).build().run();
    }
}
