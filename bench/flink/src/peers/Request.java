package peers;

import java.io.Serializable;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.KafkaSourceBuilder;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import redis.clients.jedis.Jedis;

/**
 * One run of one job.
 *
 * @param lingerMs the longest that a partly filled batch waits before it goes to Redis
 */
record Request(String job, String group, String brokers, String topic, int redisPort, long lingerMs)
    implements Serializable {
  static final String REDIS_HOST = "127.0.0.1";
  static final long TTL_SECONDS = 3600;

  static Request parse(String[] words) {
    return new Request(
        words[1], words[2], words[3], words[4], Integer.parseInt(words[5]), Long.parseLong(words[6]));
  }

  <T> KafkaSourceBuilder<T> source() {
    return KafkaSource.<T>builder()
        .setBootstrapServers(brokers)
        .setTopics(topic)
        .setGroupId(group)
        .setStartingOffsets(OffsetsInitializer.earliest());
  }

  Jedis connect() {
    return new Jedis(REDIS_HOST, redisPort, 30_000);
  }
}
