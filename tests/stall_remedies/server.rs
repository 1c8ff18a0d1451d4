//! Redis is there, but is in no state to take writes.

use std::fs;
use std::path::PathBuf;

use redis::Connection;

use super::job::*;
use crate::stalls::tally::Tally;
use crate::support::*;

on_both_homes!(
    memory_is_added_or_freed,
    a_redis_that_is_loading_is_waited_for,
    a_long_script_of_another_client_is_killed,
    a_disk_that_cannot_be_saved_to_is_mended,
    maxclients_is_raised,
    the_pool_is_made_smaller_to_fit_maxclients,
);

/// A key that this server is in charge of.
fn own_key(server: &Redis) -> String {
    let mut keys = (0..100).map(|n| format!("{{ballast:{n}}}"));
    keys.find(|key| server.try_query::<bool>(&["EXISTS", key]).is_ok()).expect("a server with slots")
}

fn memory_is_added_or_freed(kind: HomeKind) {
    let job = Job::new(kind, "");
    let etl = job.flowing();
    for server in job.home.servers() {
        server.run(&["SETRANGE", &own_key(server), "20000000", "x"]);
    }

    job.home.run_everywhere(&["CONFIG", "SET", "maxmemory", "15mb"]);
    job.stalls(&etl, "redis main", "OOM");
    job.home.run_everywhere(&["CONFIG", "SET", "maxmemory", "100mb"]);
    job.goes_on(&etl);

    job.home.run_everywhere(&["CONFIG", "SET", "maxmemory", "15mb"]);
    job.stalls(&etl, "redis main", "OOM");
    for server in job.home.servers() {
        server.run(&["DEL", &own_key(server)]);
    }
    job.finish(etl);
}

fn a_redis_that_is_loading_is_waited_for(kind: HomeKind) {
    const FILL: &str = "for n = 1, 2000 do redis.call('SET', KEYS[1] .. n, string.rep('x', 1024)) end";
    // Each key takes 50 ms to load, and clients are answered in between.
    let slow = ["--key-load-delay", "50000", "--loading-process-events-interval-bytes", "1024"];
    let home = kind.start_with(&[&FORGIVING[..], &slow, &["--rdbcompression", "no"]].concat());
    let job = Job::of(Tally::new(2), home, "");
    let etl = job.flowing();

    for server in job.home.servers() {
        server.run(&["EVAL", FILL, "1", &own_key(server)]);
    }
    job.home.run_everywhere(&["SAVE"]);
    job.home.servers().iter().for_each(Redis::restart);
    job.stalls(&etl, "redis main", "LOADING");

    job.home.run_everywhere(&["CONFIG", "SET", "key-load-delay", "0"]);
    job.finish(etl);
}

fn a_long_script_of_another_client_is_killed(kind: HomeKind) {
    let job = Job::new(kind, "");
    let etl = job.flowing();
    let has_total = |server: &&Redis| server.try_query::<bool>(&["EXISTS", "total"]).is_ok();
    let server = job.home.servers().iter().find(has_total).expect("the server with the total");

    server.run(&["CONFIG", "SET", "busy-reply-threshold", "100"]);
    let mut other_client = server.connect().unwrap();
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    other_client.send_packed_command(&endless).unwrap();
    job.stalls(&etl, "redis main", "BUSY");

    server.run(&["SCRIPT", "KILL"]);
    job.finish(etl);
}

fn a_disk_that_cannot_be_saved_to_is_mended(kind: HomeKind) {
    let job = Job::new(kind, "");
    let etl = job.flowing();
    let dump_of = |server: &Redis| {
        let (_, folder): (String, String) = server.query(&["CONFIG", "GET", "dir"]);
        PathBuf::from(folder).join("dump.rdb")
    };

    // No file can take the place of a folder.
    for server in job.home.servers() {
        fs::create_dir(dump_of(server)).unwrap();
        server.run(&["CONFIG", "SET", "save", "3600 1"]);
        server.run(&["BGSAVE"]);
        eventually_eq("the save", PATIENCE, Some("err".to_owned()), || server.info("rdb_last_bgsave_status"));
    }
    job.stalls(&etl, "redis main", "MISCONF");

    for server in job.home.servers() {
        fs::remove_dir(dump_of(server)).unwrap();
        eventually("a save", PATIENCE, || server.try_query::<()>(&["SAVE"]).is_ok());
    }
    job.finish(etl);
}

fn set_maxclients(connection: &mut Connection, limit: usize) {
    redis::cmd("CONFIG").arg(&["SET", "maxclients"]).arg(limit).exec(connection).unwrap();
}

fn maxclients_is_raised(kind: HomeKind) {
    let job = Job::new(kind, "");
    let etl = job.flowing();
    let mut operators: Vec<Connection> =
        job.home.servers().iter().map(|one| one.connect().unwrap()).collect();

    for operator in &mut operators {
        set_maxclients(operator, 1);
        redis::cmd("CLIENT").arg(&["KILL", "TYPE", "normal"]).exec(operator).unwrap();
    }
    job.stalls(&etl, "redis main", "max number of clients");

    operators.iter_mut().for_each(|operator| set_maxclients(operator, 100));
    job.finish(etl);
}

fn the_pool_is_made_smaller_to_fit_maxclients(kind: HomeKind) {
    const ROOM: usize = 6;
    let figure = |server: &Redis, name| server.info(name).map_or(0, |text| text.parse::<usize>().unwrap());
    let job = Job::of(Tally::new(18), kind.start_with(&FORGIVING), "").set("redis.main.pool.size=18");
    let first = job.flowing();

    // While writes are held up, each task opens a connection, which the pool then keeps.
    job.home.run_everywhere(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    job.tally.send(18);
    let crowded = first.wait_some("a pool to grow", PATIENCE, || {
        job.home.servers().iter().find(|server| figure(server, "blocked_clients") >= ROOM)
    });
    job.home.run_everywhere(&["CLIENT", "UNPAUSE"]);
    job.goes_on(&first);
    // The links between Cluster nodes count too.
    let limit = ROOM + figure(crowded, "cluster_connections");
    set_maxclients(&mut crowded.connect().unwrap(), limit);
    let second = job.start_doomed();
    job.stalls(&second, "redis main", "max number of clients");

    stop_stalled(second);
    stop_stalled(first);
    let job = job.set("redis.main.pool.size=1");
    let (first, second) = (job.flowing(), job.flowing());
    second.stop();
    job.finish(first);
}
