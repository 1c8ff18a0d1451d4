package peers;

import org.apache.flink.api.common.TaskInfo;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;

/**
 * Keys a stream that Kafka has already partitioned, with no shuffle.
 *
 * <p>Flink allows that only if each key hashes to the subtask that holds it, so each id gets the
 * first salt that makes it do so.
 */
final class LocalKeys extends RichMapFunction<Sale, Sale> {
  private static final long serialVersionUID = 1L;
  private static final int SALT_BITS = 8;

  private transient KeyGroupRange own;
  private transient int groups;

  static KeyedStream<Sale, Long> keyInPlace(DataStream<Sale> sales) {
    return DataStreamUtils.reinterpretAsKeyedStream(sales.map(new LocalKeys()), sale -> sale.key);
  }

  @Override
  public void open(OpenContext context) {
    TaskInfo task = getRuntimeContext().getTaskInfo();
    groups = task.getMaxNumberOfParallelSubtasks();
    own =
        KeyGroupRangeAssignment.computeKeyGroupRangeForOperatorIndex(
            groups, task.getNumberOfParallelSubtasks(), task.getIndexOfThisSubtask());
  }

  @Override
  public Sale map(Sale sale) {
    long key = sale.id << SALT_BITS;
    while (!own.contains(KeyGroupRangeAssignment.computeKeyGroupForKeyHash(Long.hashCode(key), groups))) {
      key++;
    }
    sale.key = key;
    return sale;
  }
}
