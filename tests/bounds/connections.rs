//! Clients that hold connections to the HTTP port cannot use up the process's descriptors.

#![allow(unsafe_code, reason = "the standard library cannot set a process's limits")]

use std::io::Write;
use std::net::TcpStream;
use std::ptr;

use crate::stalls::tally::Tally;
use crate::support::*;

/// Sets both limits on the descriptors of a process that this test started.
fn limit_descriptors(etl: &Etl, count: u64) {
    let limit = libc::rlimit { rlim_cur: count, rlim_max: count };
    // SAFETY: `limit` outlives the call, and the old limit may be null.
    let result = unsafe { libc::prlimit(etl.id() as i32, libc::RLIMIT_NOFILE, &limit, ptr::null_mut()) };
    assert_eq!(result, 0);
}

/// The test holds the other end of each connection, and its shell may allow only 1,024.
fn raise_own_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(8192));
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}

/// Opens 1,100 connections that send `opening` and then nothing more.
fn goes_on_beside_idle_connections(opening: &str) {
    raise_own_limit();
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), "");
    let etl = pipeline.running();
    limit_descriptors(&etl, 1024);
    tally.pass(10, &etl, &redis);

    let address = etl.address().parse().unwrap();
    let connect = |_| {
        let mut connection = TcpStream::connect_timeout(&address, PATIENCE).expect("a connection");
        // The process is free to have closed it already.
        let _ = connection.write_all(opening.as_bytes());
        connection
    };
    let idle: Vec<TcpStream> = (0..1100).map(connect).collect();

    assert_eq!(etl.get("/health").0, 200);
    // Writing now takes a new descriptor.
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    tally.send(100);
    tally.finish(etl, &redis).never_mentions("Too many open files");
    drop(idle);
}

#[test]
fn connections_that_never_send_a_request_stop_neither_health_nor_records() {
    goes_on_beside_idle_connections("");
}

#[test]
fn connections_that_stop_within_a_request_stop_neither_health_nor_records() {
    goes_on_beside_idle_connections("GET /health HTTP/1.1\r\nHost: ");
}

#[test]
fn connections_kept_alive_after_a_request_stop_neither_health_nor_records() {
    goes_on_beside_idle_connections("GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n");
}
