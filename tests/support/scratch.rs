//! Temporary folders and names that no other test uses.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

/// The folder that holds all others, and the shell that removes it.
///
/// Statics are never dropped, and nothing is when the tests are killed. The shell reads a pipe that
/// closes however this process ends, and has its own process group so that Ctrl-C spares it.
static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("etl-tests-").expect("a temporary folder").keep();
    let sweeper = Command::new("sh")
        .args(["-c", r#"read -r _; sleep 1; rm -rf -- "$0""#])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn();
    (root, sweeper.expect("a shell"))
});

/// An empty folder, removed when it drops or the test process ends.
pub fn scratch_dir() -> TempDir {
    TempDir::with_prefix_in("t", &ROOT.0).expect("a temporary folder")
}

/// `prefix` and a number that is unique in this run.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}
