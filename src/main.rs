//! `etl`: Kafka to Lua to Redis, exactly once, and never a silent stall.

mod cli;
mod codec;
mod config;
mod credentials;
mod engine;
mod http;
mod kafka;
mod model;
mod offline;
mod redis;
mod registry;
mod runtime;
mod schema;
mod script;
mod sql;
mod status;
mod task;

// It also replaces `malloc`, which librdkafka calls for every record. Unit tests keep the system's
// allocator, whose blocks Valgrind can follow.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[allow(unsafe_code, reason = "std has no `prctl`")]
fn main() {
    // Huge pages would round each thread's small heaps up to megabytes.
    #[cfg(target_os = "linux")]
    // SAFETY: this sets one flag of the process.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
    cli::exit(cli::main())
}

/// Property tests repeat exactly. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other cases, or more.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let chosen = Config::default();
    Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { chosen.cases } else { cases },
        rng_seed: if chosen.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { chosen.rng_seed },
        failure_persistence: None,
        ..chosen
    }
}
