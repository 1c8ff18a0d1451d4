//! Redis does not let the pipeline in, or not do all that it must.

use redis::Connection;

use super::job::*;
use crate::support::*;

on_both_homes!(
    what_the_acl_lacks_is_granted,
    the_acl_log_names_what_is_lacking,
    a_changed_password_is_put_back_or_given_at_a_restart,
    a_password_that_was_newly_required_is_taken_off,
);

/// Logs in as a user who may do anything until the test says otherwise.
pub fn as_user(job: Job) -> Job {
    job.home.servers().iter().for_each(|server| server.add_user("etl", "old", "~* &* +@all"));
    job.set("redis.main.username=etl").set("redis.main.password=old")
}

pub fn change_user(job: &Job, rules: &str) {
    job.home.run_everywhere(&[vec!["ACL", "SETUSER", "etl"], rules.split(' ').collect()].concat());
}

fn what_the_acl_lacks_is_granted(kind: HomeKind) {
    let job = as_user(Job::new(kind, ""));
    let etl = job.flowing();

    for (denial, grant) in
        [("-incr", "+incr"), ("resetkeys ~etl:* ~total", "~seen:*"), ("-evalsha", "+evalsha")]
    {
        change_user(&job, denial);
        job.stalls(&etl, "redis main", "NOPERM");
        change_user(&job, grant);
        job.goes_on(&etl);
    }

    // The commit itself reads with these. Only Redis 7.0 has the first wording.
    change_user(&job, "-hget -hmget");
    job.tally.send(10);
    etl.wait_until("a stall on what the script may not do", || {
        ["The user executing the script can't", "ACL failure in script", "NOPERM"]
            .iter()
            .any(|message| shown(&etl, "redis main", message).is_some())
    });
    change_user(&job, "+hget +hmget");
    job.goes_on(&etl);

    change_user(&job, "-script|load");
    job.home.run_everywhere(&["SCRIPT", "FLUSH"]);
    job.stalls(&etl, "redis main", "cannot load a script");
    change_user(&job, "+script|load");
    job.finish(etl);
}

/// The message leaves the key out, since it is a record's content, so only the server can name it.
fn the_acl_log_names_what_is_lacking(kind: HomeKind) {
    let job = as_user(Job::new(kind, ""));
    let etl = job.flowing();

    change_user(&job, "resetkeys ~etl:* ~total");
    job.stalls(&etl, "redis main", "NOPERM");
    let logs: Vec<redis::Value> = job.home.servers().iter().map(|one| one.query(&["ACL", "LOG"])).collect();
    assert_mentions(&format!("{logs:?}"), &["seen:"]);

    change_user(&job, "~seen:*");
    job.finish(etl);
}

fn a_changed_password_is_put_back_or_given_at_a_restart(kind: HomeKind) {
    let job = as_user(Job::new(kind, ""));
    let etl = job.start_doomed();
    let change_password = || {
        job.goes_on(&etl);
        change_user(&job, "resetpass >new");
        job.home.run_everywhere(&["CLIENT", "KILL", "USER", "etl"]);
        job.stalls(&etl, "redis main", "authentication failed");
    };

    change_password();
    change_user(&job, "resetpass >old");

    change_password();
    stop_stalled(etl);
    let job = job.set("redis.main.password=new");
    job.finish(job.pipeline.start());
}

fn a_password_that_was_newly_required_is_taken_off(kind: HomeKind) {
    let job = Job::new(kind, "");
    let etl = job.flowing();
    let mut operators: Vec<Connection> =
        job.home.servers().iter().map(|one| one.connect().unwrap()).collect();
    let mut run = |command: &[&str]| {
        operators.iter_mut().for_each(|one| redis::cmd(command[0]).arg(&command[1..]).exec(one).unwrap());
    };

    run(&["CONFIG", "SET", "requirepass", "new"]);
    run(&["CLIENT", "KILL", "TYPE", "normal"]);
    job.stalls(&etl, "redis main", "NOAUTH");

    run(&["CONFIG", "SET", "requirepass", ""]);
    job.finish(etl);
}
