package peers;

import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** A store's count and sum over one window. */
public final class Total implements Entry {
  public long store;
  public long start;
  public long end;
  public long orders;
  public long revenue;

  @Override
  public String redisKey() {
    return "total:" + store + ":" + start;
  }

  @Override
  public void writeFields(JsonGenerator json) throws IOException {
    json.writeNumberField("end", end);
    json.writeBooleanField("final", true);
    json.writeStringField("key", Long.toString(store));
    json.writeNumberField("orders", orders);
    json.writeNumberField("revenue", revenue);
    json.writeNumberField("start", start);
  }

  static final class Sum implements AggregateFunction<Sale, Total, Total> {
    private static final long serialVersionUID = 1L;

    @Override
    public Total createAccumulator() {
      return new Total();
    }

    @Override
    public Total add(Sale sale, Total total) {
      total.store = sale.id;
      total.orders++;
      total.revenue += sale.amount;
      return total;
    }

    @Override
    public Total getResult(Total total) {
      return total;
    }

    @Override
    public Total merge(Total total, Total other) {
      total.orders += other.orders;
      total.revenue += other.revenue;
      return total;
    }
  }

  static final class Stamp implements WindowFunction<Total, Total, Long, TimeWindow> {
    private static final long serialVersionUID = 1L;

    @Override
    public void apply(Long key, TimeWindow window, Iterable<Total> totals, Collector<Total> out) {
      Total total = totals.iterator().next();
      total.start = window.getStart();
      total.end = window.getEnd();
      out.collect(total);
    }
  }
}
