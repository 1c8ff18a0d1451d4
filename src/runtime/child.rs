//! The processes that the demo and the simulation start. Each ends with its parent, however that ends.

#![allow(unsafe_code, reason = "the standard library can neither signal a child nor tie it to its parent")]

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

pub struct Child(std::process::Child);

impl Child {
    /// Its output goes to `log`. It has a process group of its own, so that Ctrl-C reaches only the demo.
    pub fn spawn(command: &mut Command, log: &Path) -> std::io::Result<Self> {
        let log = File::create(log)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` is safe to call between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        command.spawn().map(Self)
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gives the server and its URL.
pub fn redis_server(folder: &Path) -> std::io::Result<(Child, String)> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let start = |program| {
        let arguments = ["--bind", "127.0.0.1", "--port", &port, "--save", "", "--appendonly", "no"];
        Child::spawn(Command::new(program).args(arguments).current_dir(folder), &folder.join("redis.log"))
    };
    let server = start("redis-server").or_else(|_| start("valkey-server"))?;
    Ok((server, format!("redis://127.0.0.1:{port}")))
}
