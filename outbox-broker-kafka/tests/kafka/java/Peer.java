import io.cloudevents.CloudEvent;
import io.cloudevents.kafka.KafkaMessageFactory;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import java.util.TreeSet;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Usage: SERVER TOPIC COUNT ECHO_TOPIC. Reads events with the CloudEvents SDK and sends each key to
 * the echo topic. Prints the event's partition, the echo's partition and the event, split by tabs.
 */
public final class Peer {
  private Peer() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
    var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    try (var consumer =
            new KafkaConsumer<>(config, new StringDeserializer(), new ByteArrayDeserializer());
        var producer =
            new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      consumer.assign(
          consumer.partitionsFor(args[1]).stream()
              .map(info -> new TopicPartition(info.topic(), info.partition()))
              .toList());
      consumer.seekToBeginning(consumer.assignment());
      for (int left = Integer.parseInt(args[2]); left > 0; ) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          var echo = producer.send(new ProducerRecord<>(args[3], record.key(), "")).get();
          var event = KafkaMessageFactory.createReader(record).toEvent();
          out.println(record.partition() + "\t" + echo.partition() + "\t" + show(event));
          left--;
        }
      }
    }
  }

  private static String show(CloudEvent event) {
    var text = new StringBuilder();
    for (String name : new TreeSet<>(event.getAttributeNames())) {
      text.append(name).append('=').append(event.getAttribute(name)).append(' ');
    }
    for (String name : new TreeSet<>(event.getExtensionNames())) {
      text.append(name).append('=').append(event.getExtension(name)).append(' ');
    }
    var data = event.getData();
    return text + (data == null ? "no data" : new String(data.toBytes(), StandardCharsets.UTF_8));
  }
}
