import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.ToNumberPolicy;
import com.rabbitmq.stream.*;
import com.rabbitmq.stream.compression.Compression;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.*;

/**
 * RabbitMQ's Java stream client as a command: StreamPeer PORT VHOST jobs STREAM FILE.
 *
 * <p>Each line of FILE is a {@link Job}, so that one start of the JVM does many. Each prints one
 * line: a JSON array of the messages that it read.
 */
public class StreamPeer {
  static final Gson JSON =
      new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).create();
  static final String FILTER_VALUE = "x-stream-filter-value";

  static class Job {
    /** In place of STREAM. */
    String stream, super_stream;

    /** Messages to write. A super stream's key is the subject, and so is the filter value. */
    List<Shown> write;
    /** Packs them into sub-entries. */
    Compression compression;
    boolean filtered;

    /** How many messages to read. */
    int read;
    /** Reads from the position under this name, and stores it at the end. */
    String name;
    String[] filter;
    boolean match_unfiltered;
  }

  static class Shown {
    String stream, body, message_id, correlation_id, content_type, subject, reply_to;
    Long offset, creation_time;
    Map<String, Object> application_properties, annotations;
  }

  public static void main(String[] arguments) throws Exception {
    var broker = new Address("127.0.0.1", Integer.parseInt(arguments[0]));
    var builder = Environment.builder().host(broker.host()).port(broker.port());
    try (var client = builder.virtualHost(arguments[1]).addressResolver(any -> broker).build()) {
      for (var line : Files.readAllLines(Path.of(arguments[4]))) {
        var job = JSON.fromJson(line, Job.class);
        if (job.stream == null) job.stream = arguments[3];
        if (job.write != null) write(client, job);
        System.out.write(JSON.toJson(job.read > 0 ? read(client, job) : List.of()).getBytes(UTF_8));
        System.out.println();
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static void write(Environment client, Job job) throws Exception {
    var builder = client.producerBuilder();
    if (job.compression != null) builder.subEntrySize(20).compression(job.compression);
    if (job.filtered) builder.filterValue(message -> message.getProperties().getSubject());
    if (job.super_stream == null) builder.stream(job.stream);
    else builder.superStream(job.super_stream).routing(it -> it.getProperties().getSubject());
    try (var producer = builder.build()) {
      var confirms = new LinkedBlockingQueue<ConfirmationStatus>();
      for (var shown : job.write) producer.send(build(producer.messageBuilder(), shown), confirms::add);
      for (int left = job.write.size(); left > 0; left--) {
        var status = next(confirms);
        if (!status.isConfirmed()) throw new IllegalStateException("refused: " + status.getCode());
      }
    }
  }

  static Message build(MessageBuilder message, Shown shown) {
    var properties = message.properties().subject(shown.subject).replyTo(shown.reply_to);
    properties.messageId(shown.message_id).correlationId(shown.correlation_id);
    properties.contentType(shown.content_type).creationTime(shown.creation_time);
    shown.application_properties.forEach((key, value) -> {
      var entries = message.applicationProperties();
      if (value instanceof Long number) entries.entry(key, number);
      else if (value instanceof Double number) entries.entry(key, number);
      else if (value instanceof Boolean flag) entries.entry(key, flag);
      else entries.entry(key, (String) value);
    });
    shown.annotations.forEach((key, text) -> message.messageAnnotations().entry(key, (String) text));
    return message.addData(shown.body.getBytes(UTF_8)).build();
  }

  static List<Shown> read(Environment client, Job job) throws Exception {
    var arrived = new LinkedBlockingQueue<Shown>();
    var builder = client.consumerBuilder().offset(OffsetSpecification.first());
    builder.messageHandler((context, message) -> arrived.add(show(context, message)));
    if (job.super_stream == null) builder.stream(job.stream);
    else builder.superStream(job.super_stream);
    if (job.name != null) builder.name(job.name).manualTrackingStrategy();
    if (job.filter != null) {
      // The broker leaves out whole chunks, and the client has to drop what else they hold.
      builder.filter().values(job.filter).matchUnfiltered(job.match_unfiltered).postFilter(it -> {
        var value = it.getMessageAnnotations() == null ? null : it.getMessageAnnotations().get(FILTER_VALUE);
        return value == null ? job.match_unfiltered : List.of(job.filter).contains(value);
      });
    }
    try (var consumer = builder.build()) {
      var read = new ArrayList<Shown>();
      while (read.size() < job.read) read.add(next(arrived));
      if (job.name != null) {
        long last = read.get(job.read - 1).offset;
        consumer.store(last);
        // A store has no answer.
        while (consumer.storedOffset() != last) Thread.sleep(10);
      }
      return read;
    }
  }

  static Shown show(MessageHandler.Context context, Message message) {
    var shown = new Shown();
    shown.stream = context.stream();
    shown.offset = context.offset();
    shown.body = new String(message.getBodyAsBinary(), UTF_8);
    shown.application_properties = message.getApplicationProperties();
    shown.annotations = message.getMessageAnnotations();
    var properties = message.getProperties();
    if (properties != null) {
      shown.message_id = Objects.toString(properties.getMessageId(), null);
      shown.correlation_id = Objects.toString(properties.getCorrelationId(), null);
      shown.content_type = properties.getContentType();
      shown.subject = properties.getSubject();
      shown.reply_to = properties.getReplyTo();
      shown.creation_time = properties.getCreationTime();
    }
    return shown;
  }

  static <T> T next(BlockingQueue<T> queue) throws InterruptedException {
    return Objects.requireNonNull(queue.poll(60, TimeUnit.SECONDS), "nothing came from the broker");
  }
}
