use std::ffi::OsStr;
use std::fs::{self, File};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::{DEADLINE, eventually};

/// The binary with these arguments, in an empty directory and with no `OUTBOX_*` variable.
pub fn outbox(arguments: &[&str]) -> Invocation {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_outbox"));
    command.args(arguments).env_clear().current_dir(&directory).kill_on_drop(true);
    command.stdin(Stdio::null());
    command.stdout(File::create(directory.path().join("stdout")).unwrap());
    command.stderr(File::create(directory.path().join("stderr")).unwrap());
    Invocation { command, directory }
}

#[must_use]
pub struct Invocation {
    command: Command,
    directory: TempDir,
}

impl Invocation {
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Puts a file in its working directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.directory.path().join(name), content).unwrap();
        self
    }

    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.command.stdout(stdout);
        self
    }

    /// Runs it on a terminal, and says yes to its question once `meanwhile` is done. Returns all
    /// that it wrote.
    pub async fn agreed_after(self, meanwhile: impl Future<Output = ()>) -> String {
        let inner = self.command.as_std();
        let words = [inner.get_program()].into_iter().chain(inner.get_args());
        let line = Vec::from_iter(words.map(|word| format!("'{}'", word.display()))).join(" ");
        let mut command = Command::new("script");
        command.args(["-qec", &line, "/dev/null"]).env_clear().current_dir(&self.directory);
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stdout(File::create(self.directory.path().join("stdout")).unwrap());
        command.stderr(Stdio::inherit()).stdin(Stdio::piped()).kill_on_drop(true);
        let mut running = Self { command, ..self }.start();
        eventually("it asks", async || running.read("stdout").contains("[y/N]")).await;
        meanwhile.await;
        let mut keyboard = running.child.stdin.take().unwrap();
        keyboard.write_all(b"y\n").await.unwrap();
        running.finish().await.exited(0).stdout
    }

    pub fn start(mut self) -> Running {
        Running { child: self.command.spawn().unwrap(), directory: self.directory }
    }

    pub async fn run(self) -> Finished {
        self.start().finish().await
    }

    /// Runs it, requires success, and returns its stdout.
    pub async fn succeeds(self) -> String {
        self.run().await.exited(0).stdout
    }

    /// Runs it, requires a failure that is explained in one line, and returns that line.
    pub async fn fails(self) -> String {
        let Finished { code, stderr, .. } = self.run().await;
        assert!(matches!(code, Some(1 | 2)), "exit code {code:?}: {stderr}");
        assert!(stderr.starts_with("error: ") && stderr.lines().count() == 1, "{stderr}");
        stderr
    }
}

/// A process that is killed when this is dropped.
pub struct Running {
    child: Child,
    directory: TempDir,
}

impl Running {
    /// What it has logged so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("it logs {text:?}"), async || self.stderr().contains(text)).await;
    }

    /// Sends a signal, such as `TERM` or `KILL`, and waits for the end.
    pub async fn stop(self, signal: &str) -> Finished {
        let kill = format!("kill -{signal} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
        self.finish().await
    }

    pub async fn finish(mut self) -> Finished {
        let status = tokio::time::timeout(DEADLINE, self.child.wait()).await;
        let code = status.expect("the process should end").unwrap().code();
        Finished { code, stdout: self.read("stdout"), stderr: self.stderr() }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the process logged:\n{}", self.stderr());
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }
}
