//! Running the Java servers that `tools/setup.sh` downloads.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A small JVM that starts quickly, and keeps its files in `folder`.
pub(super) fn jvm(folder: &Path) -> Command {
    let mut command = Command::new("java");
    command
        .current_dir(folder)
        .args(["-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
        .args(["-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=."]);
    command
}

/// The folder `name` of the cache, which `tools/setup.sh GOAL` fills.
pub(super) fn downloaded(name: &str, goal: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().expect("a home folder").join(".cache"));
    let folder = cache.join("etl").join(name);
    assert!(folder.join("pom.xml").exists(), "{} is missing: run `tools/setup.sh {goal}`", folder.display());
    folder
}
