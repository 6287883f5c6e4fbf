import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs Apache Kafka, and its Java clients in the same JVM, so that a call costs no JVM start.
 *
 * <p>Arguments: the properties file, the plaintext address, and a port for commands. A command is
 * one line of fields with tabs between, and its answer is "ok" or an exception.
 */
public class KafkaNode {
    static final int PARTITIONS = 4;
    static String address;
    static Admin admin;

    public static void main(String[] arguments) throws Exception {
        String[] format = {"format", "-g", "-t", "ZmF1Y2V0LXRlc3RraXQtMQ", "-c", arguments[0]};
        kafka.tools.StorageTool.execute(format, System.out);
        new Thread(() -> kafka.Kafka.main(new String[] {arguments[0]})).start();
        address = arguments[1];
        admin = Admin.create(settings());
        admin.describeCluster().nodes().get();
        var commands = new ServerSocket(Integer.parseInt(arguments[2]), 50, InetAddress.getByName("127.0.0.1"));
        while (true) {
            Socket socket = commands.accept();
            new Thread(() -> answer(socket)).start();
        }
    }

    static Map<String, Object> settings() {
        return new HashMap<>(Map.of("bootstrap.servers", address, "retry.backoff.ms", "20",
            "reconnect.backoff.max.ms", "200", "default.api.timeout.ms", "120000"));
    }

    static void answer(Socket socket) {
        try (socket) {
            String line = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8)).readLine();
            if (line == null) return;
            String answer = "ok";
            try {
                List<String> fields = List.of(line.split("\t"));
                run(fields.get(0), fields.get(1), fields.subList(2, fields.size()));
            } catch (Exception error) {
                answer = error.toString();
            }
            socket.getOutputStream().write(answer.getBytes(StandardCharsets.UTF_8));
        } catch (Exception error) {
            error.printStackTrace();
        }
    }

    static void run(String command, String name, List<String> rest) throws Exception {
        switch (command) {
            case "topic" -> createTopic(name, rest);
            case "delete" -> admin.deleteTopics(List.of(name)).all().get();
            case "delete-group" -> admin.deleteConsumerGroups(List.of(name)).all().get();
            case "empty" -> admin.deleteRecords(eachPartition(name, RecordsToDelete.beforeOffset(-1))).all().get();
            case "user" -> {
                for (var mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
                    var login = new UserScramCredentialUpsertion(name, new ScramCredentialInfo(mechanism, 4096), rest.get(0));
                    admin.alterUserScramCredentials(List.of(login)).all().get();
                }
            }
            case "allow" -> allow(name, rest.get(0), rest.get(1), rest.get(2));
            case "send", "commit", "abort" -> send(command, name, rest);
            default -> throw new IllegalArgumentException(command);
        }
    }

    /** Each setting is name=value. It returns once every partition has its leader. */
    static void createTopic(String name, List<String> settings) throws Exception {
        var configs = new HashMap<String, String>();
        settings.forEach(setting -> configs.put(setting.split("=")[0], setting.split("=")[1]));
        admin.createTopics(List.of(new NewTopic(name, PARTITIONS, (short) 1).configs(configs))).all().get();
        while (true) {
            try {
                admin.listOffsets(eachPartition(name, OffsetSpec.latest())).all().get();
                return;
            } catch (ExecutionException notYet) {
                Thread.sleep(10);
            }
        }
    }

    static <T> Map<TopicPartition, T> eachPartition(String topic, T value) {
        var values = new HashMap<TopicPartition, T>();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            values.put(new TopicPartition(topic, partition), value);
        }
        return values;
    }

    static void allow(String user, String operation, String kind, String name) throws Exception {
        var acl = new AclBinding(
            new ResourcePattern(ResourceType.fromString(kind), name, PatternType.LITERAL),
            new AccessControlEntry("User:" + user, "*", AclOperation.fromString(operation), AclPermissionType.ALLOW));
        admin.createAcls(List.of(acl)).all().get();
        while (admin.describeAcls(acl.toFilter()).values().get().isEmpty()) Thread.sleep(10);
    }

    /** Each record is key|value, or key|value|milliseconds. */
    static void send(String ending, String topic, List<String> records) throws Exception {
        var settings = settings();
        boolean inTransaction = !ending.equals("send");
        if (inTransaction) settings.put("transactional.id", topic);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            if (inTransaction) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            var sent = new ArrayList<Future<RecordMetadata>>();
            for (String record : records) {
                String[] parts = record.split("\\|");
                Long time = parts.length > 2 ? Long.valueOf(parts[2]) : null;
                sent.add(producer.send(new ProducerRecord<>(topic, null, time, parts[0], parts[1])));
            }
            for (var one : sent) one.get();
            if (ending.equals("commit")) producer.commitTransaction();
            if (ending.equals("abort")) producer.abortTransaction();
        }
    }
}
