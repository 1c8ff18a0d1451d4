//! `etl demo`, which needs no Kafka and no file.

use std::fs;

use tempfile::TempDir;

use super::*;

/// Starts the demo with `folder` as both its working folder and its temporary one.
fn demo(folder: &TempDir, args: &[&str]) -> Etl {
    let mut command = Etl::command();
    command.current_dir(folder).env("TMPDIR", folder.path()).arg("demo").args(args);
    Etl::spawn(command, b"")
}

#[test]
fn the_demo_runs_from_an_empty_folder_shows_ttls_ends_by_itself_and_leaves_nothing() {
    let folder = scratch_dir();
    demo(&folder, &[]).finish_within(2 * PATIENCE).success().mentions(&["TTL"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn the_demo_on_a_given_redis_runs_until_interrupted_and_spares_the_keys_of_others() {
    let (folder, redis) = (scratch_dir(), Redis::start());
    redis.run(&["SET", "mine", "kept"]);
    let etl = demo(&folder, &["--redis", &redis.url(), "--keep-running"]);
    etl.wait_until("a key with a TTL", || redis.info("db0").is_some_and(|keys| !keys.contains("expires=0,")));

    etl.signal(Signal::Interrupt);
    etl.finish().success();
    assert_eq!(redis.get("mine").as_deref(), Some("kept"));
}
