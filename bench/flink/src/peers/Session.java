package peers;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A local Flink cluster that outlives its jobs, so that measured runs find the JIT compiler done.
 *
 * <p>It reads one command a line: {@code run} and the words of a {@link Request}, or {@code stop}.
 * It answers each with {@code done}. A failed job ends the process.
 */
public final class Session {
  private static final String LOOPBACK = "127.0.0.1";
  private static final int PARALLELISM = Math.min(4, Runtime.getRuntime().availableProcessors());

  private Session() {}

  public static void main(String[] args) throws Exception {
    MiniCluster cluster = start();
    var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    JobID job = null;
    for (String line = commands.readLine(); line != null; line = commands.readLine()) {
      String[] words = line.split(" ");
      switch (words[0]) {
        case "run" -> job = submit(cluster, Request.parse(words));
        case "stop" -> {
          cluster.cancelJob(job).get();
          cluster.requestJobResult(job).get();
        }
        default -> throw new IllegalArgumentException("unknown command: " + line);
      }
      System.out.println("done");
    }
    System.exit(0);
  }

  private static MiniCluster start() throws Exception {
    Configuration config =
        new Configuration()
            .set(JobManagerOptions.BIND_HOST, LOOPBACK)
            .set(TaskManagerOptions.BIND_HOST, LOOPBACK)
            .set(RestOptions.BIND_ADDRESS, LOOPBACK)
            .set(RestOptions.BIND_PORT, "0");
    var cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(config)
                .setNumSlotsPerTaskManager(PARALLELISM)
                .build());
    cluster.start();
    return cluster;
  }

  private static JobID submit(MiniCluster cluster, Request request) throws Exception {
    Configuration config =
        new Configuration()
            .set(CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofSeconds(1))
            .set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, Path.of("checkpoints").toUri().toString())
            .set(PipelineOptions.AUTO_WATERMARK_INTERVAL, Duration.ofMillis(50))
            .set(RestartStrategyOptions.RESTART_STRATEGY, "none");
    var env = new StreamExecutionEnvironment(config);
    env.setParallelism(PARALLELISM);
    if (request.job().equals("common")) {
      CommonJob.build(env, request);
    } else {
      TunedJobs.build(env, request);
    }
    JobID job = cluster.submitJob(env.getStreamGraph().getJobGraph()).get().getJobID();
    cluster
        .requestJobResult(job)
        .thenAccept(result -> result.getSerializedThrowable().ifPresent(Session::fail));
    return job;
  }

  private static void fail(Throwable cause) {
    cause.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
