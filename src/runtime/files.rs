//! Watches files for a change. Polling follows a ConfigMap's swapped links, and works on any file system.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const LOOK_EVERY: Duration = Duration::from_millis(300);

/// Changes whenever the file does, also through a swapped symbolic link.
type Version = Option<(SystemTime, u64, u64)>;

fn version(path: &Path) -> Version {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len(), metadata.ino()))
}

/// The files, as they were when they were last read.
#[derive(Default)]
pub struct FileWatcher(Vec<(PathBuf, Version)>);

impl FileWatcher {
    /// Files that are already watched stay as they are.
    pub fn watch(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        for file in files {
            if self.0.iter().all(|(known, _)| *known != file) {
                let version = version(&file);
                self.0.push((file, version));
            }
        }
    }

    /// Returns once a file has changed and then stayed the same, so that half of one is not taken for whole.
    pub async fn changed(&mut self) {
        let mut last = self.0.clone();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let files = last.clone();
            // A network file system may hang.
            let look =
                move || files.into_iter().map(|(file, _)| (file.clone(), version(&file))).collect::<Vec<_>>();
            let Ok(now) = tokio::task::spawn_blocking(look).await else { continue };
            if now == last && now != self.0 {
                self.0 = now;
                return;
            }
            last = now;
        }
    }
}
