//! A temporary folder and a process group that outlive neither their owner nor this process.
//!
//! Destructors do not run for statics or after a signal, but the kernel always closes our pipes:
//!
//! ```text
//! this process ──pipe──▶ keeper: kills its process group ──pipe──▶ sweeper: removes the folder
//! ```

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

const KEEPER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
const SWEEPER: &str =
    r#"trap '' HUP INT TERM; read -r _; for _ in 1 2 3; do rm -rf "$1" && break; sleep 1; done"#;

/// All that a child learns of our environment.
const INHERITED: [&str; 4] = ["PATH", "TMPDIR", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];
const TAIL_LINES: usize = 40;

/// Owns a folder and the processes started through it.
#[derive(Debug)]
pub struct Sandbox {
    folder: PathBuf,
    group: i32,
    keeper: Child,
    sweeper: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        Self::within(&std::env::temp_dir())
    }

    pub(crate) fn within(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("taintwarden-test-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)
            .with_context(|| format!("cannot create a folder in {}", parent.display()))?;
        let mut keeper = watchdog(KEEPER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let keeper_alive = keeper.stdout.take().context("the keeper has no pipe")?;
        let sweeper = watchdog(SWEEPER).arg(folder.path()).stdin(keeper_alive).spawn()?;
        Ok(Self { folder: folder.keep(), group: keeper.id().try_into()?, keeper, sweeper })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Writes a file in the folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// A command that dies with the sandbox, and finds no kubeconfig or proxy of the user's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command_with_user_environment(program);
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(inherited).env("HOME", &self.folder);
        command
    }

    /// For installers, which need the user's proxies and mirrors.
    pub(crate) fn command_with_user_environment(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.process_group(self.group).stdin(Stdio::null()).env_remove("KUBECONFIG");
        command
    }

    /// Starts one of this sandbox's commands, with its output appended to the log called `name`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log_path = self.folder.join(format!("{name}.log"));
        let log = File::options().create(true).append(true).open(&log_path)?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        let child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Process { name: name.to_owned(), log_path, child: Mutex::new(child) })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the keeper's input first.
        let _ = self.keeper.wait();
        let _ = self.sweeper.wait();
    }
}

/// In a process group of its own, a watchdog is out of Ctrl-C's reach.
fn watchdog(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "test-cluster-watchdog"]).process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// A child with a log, killed when dropped.
#[derive(Debug)]
pub struct Process {
    name: String,
    log_path: PathBuf,
    child: Mutex<Child>,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Fails, with the log's tail, if the process has ended.
    pub fn ensure_running(&self) -> Result<()> {
        match self.exit_status() {
            None => Ok(()),
            Some(status) => bail!("{} ended ({status}); {}", self.name, self.log_tail()),
        }
    }

    /// Waits for the end, and fails with the log's tail unless it is a success.
    pub(crate) fn finish(self) -> Result<()> {
        let status = self.child.lock().wait()?;
        ensure!(status.success(), "{} failed ({status}); {}", self.name, self.log_tail());
        Ok(())
    }

    /// Sends a signal by its short name, such as `TERM` or `STOP`.
    pub fn signal(&self, signal: &str) -> Result<()> {
        // While we hold the lock nobody reaps the child, so its id cannot become another's.
        let mut child = self.child.lock();
        ensure!(child.try_wait()?.is_none(), "{} has already ended", self.name);
        let status = Command::new("/bin/sh")
            .args(["-c", r#"kill -s "$0" "$1""#, signal, &child.id().to_string()])
            .status()?;
        ensure!(status.success(), "cannot send {signal} to {}", self.name);
        Ok(())
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = self.log();
        let skipped = log.lines().count().saturating_sub(TAIL_LINES);
        let tail: Vec<_> = log.lines().skip(skipped).collect();
        format!("the log of {} ends with:\n{}", self.name, tail.join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::eventually;

    const OWNER_FOLDER: &str = "TEST_CLUSTER_OWNER_FOLDER";

    /// Owns a sandbox that is never dropped, with a child and a grandchild that hold our stdout.
    fn play_the_owner(parent: &Path) {
        let sandbox = Box::leak(Box::new(Sandbox::within(parent).unwrap()));
        let script = r#"trap '' HUP INT TERM; sleep 600 & touch "$HOME/../started"; wait"#;
        std::mem::forget(sandbox.command("sh").args(["-c", script]).spawn());
        let mut order = String::new();
        std::io::stdin().read_to_string(&mut order).unwrap();
        assert_ne!(order, "panic");
    }

    #[tokio::test]
    async fn nothing_outlives_an_owner_that_exits_panics_or_is_killed() {
        if let Some(parent) = std::env::var_os(OWNER_FOLDER) {
            return play_the_owner(parent.as_ref());
        }
        for ending in ["exit", "panic", "INT", "KILL"] {
            let parent = Sandbox::new().unwrap();
            let mut owner = Command::new(std::env::current_exe().unwrap())
                .arg("nothing_outlives_an_owner")
                .env(OWNER_FOLDER, parent.path())
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            let started = parent.path().join("started");
            eventually("the owner's children", async || fs::remove_file(&started).ok())
                .await
                .unwrap();
            let entries = || fs::read_dir(parent.path()).unwrap().count();
            assert_eq!(entries(), 1);

            if let "INT" | "KILL" = ending {
                // A terminal signals the whole foreground group.
                let kill = format!("kill -s {ending} -- -{}", owner.id());
                assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
            } else {
                owner.stdin.as_ref().unwrap().write_all(ending.as_bytes()).unwrap();
            }
            owner.wait().unwrap();

            // The pipe ends only when the last process that holds it has.
            let mut stdout = owner.stdout.take().unwrap();
            let reader = std::thread::spawn(move || stdout.read_to_end(&mut Vec::new()));
            let gone = async || (reader.is_finished() && entries() == 0).then_some(());
            eventually(&format!("the clean-up after {ending}"), gone).await.unwrap();
        }
    }

    #[test]
    fn dropping_a_sandbox_ends_its_processes_and_removes_its_folder() {
        let sandbox = Sandbox::new().unwrap();
        let folder = sandbox.path().to_owned();
        let process = sandbox.spawn("sleeper", sandbox.command("sleep").arg("600")).unwrap();
        drop(sandbox);
        assert!(!folder.exists());
        assert!(process.finish().unwrap_err().to_string().contains("SIGKILL"));
    }

    #[test]
    fn children_see_none_of_the_users_settings() {
        let sandbox = Sandbox::new().unwrap();
        let output = sandbox.command("env").output().unwrap();
        let environment = String::from_utf8(output.stdout).unwrap();
        let ours = |line: &&str| !INHERITED.iter().any(|name| line.starts_with(name));
        let set: Vec<_> = environment.lines().filter(ours).collect();
        assert_eq!(set, [format!("HOME={}", sandbox.path().display())]);
    }
}
