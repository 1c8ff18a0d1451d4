package peers;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;

/**
 * The jobs as a good Flink engineer would write them: object reuse, typed records that never reach
 * Kryo, streaming JSON that reads only the fields in use, no needless shuffle, and batched Redis calls.
 */
final class TunedJobs {
  private TunedJobs() {}

  static void build(StreamExecutionEnvironment env, Request request) {
    env.getConfig().enableObjectReuse();
    switch (request.job()) {
      case "setex" -> views(env, request).sinkTo(new PipelinedSink<>(request));
      case "lookup" ->
          views(env, request)
              .transform("profile", Types.POJO(View.class), new ProfileLookup(request))
              .sinkTo(new PipelinedSink<>(request));
      case "window" ->
          totals(LocalKeys.keyInPlace(sales(env, request, "store_id")))
              .sinkTo(new PipelinedSink<>(request));
      case "rekey" ->
          totals(sales(env, request, "store_id").keyBy(sale -> sale.id))
              .sinkTo(new PipelinedSink<>(request));
      case "timer" ->
          LocalKeys.keyInPlace(sales(env, request, "user_id"))
              .process(new Visit.Tracker())
              .sinkTo(new PipelinedSink<>(request));
      default -> throw new IllegalArgumentException("unknown job: " + request.job());
    }
  }

  private static DataStream<View> views(StreamExecutionEnvironment env, Request request) {
    return env.fromSource(source(request, new View.Reader()), WatermarkStrategy.noWatermarks(), "events");
  }

  private static DataStream<Sale> sales(StreamExecutionEnvironment env, Request request, String idField) {
    WatermarkStrategy<Sale> watermarks =
        WatermarkStrategy.<Sale>forBoundedOutOfOrderness(Duration.ofSeconds(5))
            .withTimestampAssigner((sale, kafkaTime) -> sale.ts);
    return env.fromSource(source(request, new Sale.Reader(idField)), watermarks, "events");
  }

  private static DataStream<Total> totals(KeyedStream<Sale, Long> sales) {
    return sales
        .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
        .aggregate(new Total.Sum(), new Total.Stamp());
  }

  private static <T> KafkaSource<T> source(Request request, DeserializationSchema<T> reader) {
    return request
        .<T>source()
        .setValueOnlyDeserializer(reader)
        .setProperty("max.poll.records", "5000")
        .setProperty("receive.buffer.bytes", "-1")
        // librdkafka does not check them by default either.
        .setProperty("check.crcs", "false")
        .build();
  }
}
