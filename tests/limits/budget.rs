//! Caps on the memory and time of the processes that a test starts, by the kernel's own account.
//!
//! A resource limit would not do, since the allocator reserves far more than it touches.

#![allow(unsafe_code, reason = "std has no `getrusage`")]

use std::process::Command;
use std::time::Duration;
use std::{env, mem, thread};

use crate::support::*;

const IS_ALONE: &str = "ETL_TEST_ALONE";

/// Runs `test`. No process of it may pass `mib` of resident memory, and together they get `cpu`.
///
/// A child's peak starts at the size of its parent, and the suite grows large. So the calling test runs
/// again, alone in a fresh process, where the usage of all children is also just its own.
#[track_caller]
pub fn within(mib: i64, cpu: Duration, test: impl FnOnce()) {
    if env::var_os(IS_ALONE).is_none() {
        return run_alone();
    }
    test();
    // SAFETY: all zeroes are a valid `rusage`, and the call writes only to that.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage), 0);
        usage
    };
    let peak = usage.ru_maxrss >> if cfg!(target_os = "macos") { 20 } else { 10 };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let spent = duration(usage.ru_utime) + duration(usage.ru_stime);
    assert!((1..=mib).contains(&peak), "a peak of {peak} MiB, with a cap of {mib}");
    assert!(spent <= cpu, "{spent:?} of CPU time, with a cap of {cpu:?}");
}

#[track_caller]
fn run_alone() {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().expect("the test's name")]).env(IS_ALONE, "1");
    let alone = Process::spawn("the test, run alone", command, b"");
    assert!(alone.wait(2 * PATIENCE).success(), "the test failed in its own process");
    assert_mentions(&alone.stdout(), &["1 passed"]);
}
