package peers;

import org.apache.flink.api.common.operators.ProcessingTimeService;
import org.apache.flink.api.common.operators.ProcessingTimeService.ProcessingTimeCallback;

/** Flushes a partly filled batch after a delay. It sets no timer while nothing waits. */
final class Linger {
  private final ProcessingTimeService clock;
  private final long delayMs;
  private final ProcessingTimeCallback flush;
  private boolean armed;

  Linger(ProcessingTimeService clock, long delayMs, ProcessingTimeCallback flush) {
    this.clock = clock;
    this.delayMs = delayMs;
    this.flush = flush;
  }

  void arm() {
    if (!armed) {
      armed = true;
      clock.registerTimer(
          clock.getCurrentProcessingTime() + delayMs,
          time -> {
            armed = false;
            flush.onProcessingTime(time);
          });
    }
  }
}
