//! Reloading by SIGHUP and by `--watch`.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

/// Makes `change` with records on their way, and keeps sending until that version of the script passes them.
#[track_caller]
fn switch_under_load(tally: &Tally, etl: &Etl, redis: &Redis, version: u32, change: impl FnOnce()) {
    tally.send(2000);
    change();
    etl.wait_until(&format!("version {version} to pass a record"), || {
        tally.send(100);
        redis.exists(&format!("by:{version}"))
    });
}

/// Lays the files out as the kubelet does: each is a link through `..data`, which is swapped in one step.
fn publish_config_map(pipeline: &Pipeline, version: u32, files: &[(&str, &str)]) {
    let (folder, previous) = (format!("..{version}"), fs::read_link(pipeline.path("..data")));
    let link = |target: &str, name: &str| {
        symlink(target, pipeline.path("..link")).unwrap();
        fs::rename(pipeline.path("..link"), pipeline.path(name)).unwrap();
    };
    for (name, text) in files {
        pipeline.write(&format!("{folder}/{name}"), text);
    }
    link(&folder, "..data");
    match previous {
        Ok(previous) => fs::remove_dir_all(pipeline.path("").join(previous)).unwrap(),
        Err(_) => files.iter().for_each(|(name, _)| link(&format!("..data/{name}"), name)),
    }
}

/// Waits until the status warns of a refused reload with a mention of `facts`.
#[track_caller]
fn assert_refused(etl: &Etl, facts: &[&str]) {
    etl.wait_until(&format!("a warning of {facts:?}"), || {
        let warnings = etl.status()["warnings"].to_string();
        facts.iter().all(|fact| warnings.contains(fact))
    });
    assert_eq!(metric(etl, "etl_reload_failed", &[]), 1.0);
}

#[test]
fn sighup_under_load_switches_scripts_with_exact_totals_and_no_rebalance() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let pipeline = versioned(&tally, &redis);
    let etl = pipeline.running();
    let members = Kafka::shared().members(&pipeline.name);

    for version in 2..=4 {
        switch_under_load(&tally, &etl, &redis, version, || {
            pipeline.write("clean.lua", script(version, ""));
            etl.signal(Signal::Hangup);
        });
    }

    assert_eq!(Kafka::shared().members(&pipeline.name), members);
    tally.finish(etl, &redis).mentions(&["reloaded"]);
    let by_any_version: i64 = redis.keys("by:*").iter().map(|key| redis.number(key)).sum();
    assert_eq!(by_any_version, redis.number("total"));
}

#[test]
fn watch_follows_a_config_map_through_changes_of_the_script_and_of_the_file() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let pipeline = versioned(&tally, &redis);
    let yaml = pipeline.text();
    let publish = |version, yaml: &str, script: &str| {
        publish_config_map(&pipeline, version, &[(Pipeline::FILE, yaml), ("clean.lua", script)]);
    };
    publish(1, &yaml, &script(1, ""));
    let etl = pipeline.spawn("run", &["--watch"], b"");
    etl.wait_for_state("running");
    let members = Kafka::shared().members(&pipeline.name);

    switch_under_load(&tally, &etl, &redis, 2, || publish(2, &yaml, &script(2, "")));
    let edited = yaml.replace("by:{{ version }}", "by:3");
    switch_under_load(&tally, &etl, &redis, 3, || publish(3, &edited, &script(2, "")));

    assert_eq!(Kafka::shared().members(&pipeline.name), members);
    tally.finish(etl, &redis);
}

#[test]
fn a_bad_edit_keeps_the_old_config_running_and_shows_in_the_status_until_it_is_mended() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = versioned(&tally, &redis);
    let etl = pipeline.running();
    let reload_is_refused = |facts: &[&str]| {
        etl.signal(Signal::Hangup);
        assert_refused(&etl, facts);
        tally.pass(10, &etl, &redis);
    };

    pipeline.write("clean.lua", script(2, "local = 1"));
    reload_is_refused(&["reload", "clean.lua:2"]);
    pipeline.write("clean.lua", script(2, "") + "function init() error('no licence') end");
    reload_is_refused(&["reload", "no licence"]);
    pipeline.write("clean.lua", script(2, ""));
    edit(&pipeline, "timeout: 5s", "timout: 5s");
    reload_is_refused(&["reload", &pipeline.place_of("timout")]);
    assert_eq!((redis.number("by:1"), etl.get("/ready").0), (30, 200));

    edit(&pipeline, "timout: 5s", "timeout: 5s");
    switch_under_load(&tally, &etl, &redis, 2, || etl.signal(Signal::Hangup));
    etl.wait_eq("the warnings", json!([]), || etl.status()["warnings"].clone());
    assert_eq!(metric(&etl, "etl_reload_failed", &[]), 0.0);
    tally.finish(etl, &redis);
}

#[test]
fn a_change_of_name_connections_or_re_key_layout_says_that_it_needs_a_restart() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = versioned(&tally, &redis);
    let (etl, original) = (pipeline.running(), pipeline.text());
    pipeline.write("clean.lua", script(2, ""));

    for (old, new, what) in [
        ("${NAME}", "${NAME}-b", "of name"),
        ("${REDIS_URL}", "${REDIS_URL}/1", "of redis"),
        ("timeout: 5s", r#"key_by: "{{ n }}""#, "re-key"),
    ] {
        pipeline.write(Pipeline::FILE, original.replace(old, new));
        etl.signal(Signal::Hangup);
        assert_refused(&etl, &[what, "restart"]);
        tally.pass(10, &etl, &redis);
    }

    tally.finish(etl, &redis);
    assert_eq!(redis.keys("by:*"), ["by:1"]);
}

#[test]
fn keyed_state_outlives_a_reload() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let yaml = VERSIONED.replace("timeout: 5s", r#"timeout: 5s, key_by: "{{ user }}""#);
    // The tally's numbers come from the state, so a count that slips shows.
    let counting = |version| {
        script(version, "ctx.state.n = (ctx.state.n or 0) + 1; event.n = ctx.state.n")
            .replace("(event)", "(event, ctx)")
    };
    let pipeline = tally.pipeline(&redis.url(), &yaml).file("clean.lua", &counting(1));
    let etl = pipeline.running();

    for version in 2..=3 {
        pipeline.write("clean.lua", counting(version));
        tally.send_with(1000, |_| json!({"user": 7}));
        etl.signal(Signal::Hangup);
        etl.wait_until("the new script to pass a record", || {
            tally.send_with(50, |_| json!({"user": 7}));
            redis.exists(&format!("by:{version}"))
        });
    }

    tally.finish(etl, &redis);
}

#[test]
fn a_reloaded_init_that_cannot_be_interrupted_ends_the_process_by_name() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = versioned(&tally, &redis).set("runtime.startup_timeout=8s").set("runtime.workers=1");
    let etl = pipeline.running();

    let init = r#"function init() string.rep("a", 200):find(string.rep("a*", 30) .. "b") end"#;
    pipeline.write("clean.lua", format!("{}\n{init}", script(2, "")));
    etl.signal(Signal::Hangup);

    etl.finish().exits(3).mentions(&["init of stage clean", "inside one long call"]);
}
