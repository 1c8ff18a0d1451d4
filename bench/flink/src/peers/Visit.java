package peers;

import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** What a user did before going quiet. */
public final class Visit implements Entry {
  public long user;
  public long events;
  public long spent;
  public long quietAt;

  @Override
  public String redisKey() {
    return "visit:" + user;
  }

  @Override
  public void writeFields(JsonGenerator json) throws IOException {
    json.writeNumberField("events", events);
    json.writeNumberField("spent", spent);
    json.writeNumberField("user", user);
  }

  /** Moving a timer for each record is slow, so one that fires early is set again instead. */
  static final class Tracker extends KeyedProcessFunction<Long, Sale, Visit> {
    private static final long serialVersionUID = 1L;
    private static final long QUIET_MS = 10 * 60_000;

    private transient ValueState<Visit> state;

    @Override
    public void open(OpenContext context) {
      state = getRuntimeContext().getState(new ValueStateDescriptor<>("visit", Visit.class));
    }

    @Override
    public void processElement(Sale sale, Context context, Collector<Visit> out) throws IOException {
      Visit visit = state.value();
      if (visit == null) {
        visit = new Visit();
        visit.user = sale.id;
        context.timerService().registerEventTimeTimer(sale.ts + QUIET_MS);
      }
      visit.events++;
      visit.spent += sale.amount;
      visit.quietAt = sale.ts + QUIET_MS;
      state.update(visit);
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<Visit> out) throws IOException {
      Visit visit = state.value();
      if (time < visit.quietAt) {
        context.timerService().registerEventTimeTimer(visit.quietAt);
      } else {
        out.collect(visit);
        state.clear();
      }
    }
  }
}
