//! Starting the programs in a scratch folder, and looking at what they did.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use revquic::Identity;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const WIRES: [&str; 3] = ["v1", "v2", "reverso"];

/// Splits at spaces, except inside single quotes.
fn words(line: &str) -> Vec<&str> {
    let parts = line.split('\'').enumerate();
    parts
        .flat_map(|(i, part)| {
            if i % 2 == 1 {
                vec![part]
            } else {
                part.split_whitespace().collect()
            }
        })
        .collect()
}

/// Bytes in which no stretch of eight or more repeats.
pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let word = |i: u64| {
        (i + (seed << 40))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .to_le_bytes()
    };
    (1..).flat_map(word).take(len).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The programs' working folder. It starts with `www/`, `cert.pem` and `key.pem`.
pub struct Folder {
    dir: TempDir,
    pub identity: Identity,
}

impl Folder {
    pub fn new() -> Self {
        let identity = Identity::self_signed(&[
            "localhost",
            "a.test",
            "b.test",
            "127.0.0.1",
            "127.0.0.2",
            "::1",
        ])
        .unwrap();
        let this = Self {
            dir: tempfile::tempdir().unwrap(),
            identity,
        };
        this.write("cert.pem", this.identity.certificate_pem());
        this.write("key.pem", this.identity.private_key_pem());
        this.write("www/hello.txt", "hello\n");
        this
    }

    /// With the modules that `make plugins` has built.
    #[cfg(feature = "plugins")]
    pub fn with_plugins() -> Self {
        let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/plugins");
        let this = Self::new();
        for module in fs::read_dir(built).expect("run `make plugins` first") {
            let module = module.unwrap();
            fs::copy(module.path(), this.dir.path().join(module.file_name())).unwrap();
        }
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes `len` bytes of noise and returns them.
    pub fn fill(&self, name: &str, len: usize) -> Vec<u8> {
        let content = noise(len, len as u64);
        self.write(name, &content);
        content
    }

    /// A file that takes no room, and longer to send than any test runs.
    pub fn endless(&self, name: &str) -> File {
        let file = File::create(self.path(name)).unwrap();
        file.write_all_at(b"end", 1 << 40).unwrap();
        file
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(words(line))
            .current_dir(&self.dir)
            .env("TMPDIR", self.dir.path());
        command.env_remove("SSLKEYLOGFILE").env_remove("QLOGDIR");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn server_command(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_revquic-server"), line)
    }

    /// A client that trusts `cert.pem` and cannot hang. Flags in `line` override these.
    pub fn client_command(&self, line: &str) -> Command {
        self.command(
            env!("CARGO_BIN_EXE_revquic-client"),
            &format!("--cacert cert.pem --max-time 120 {line}"),
        )
    }

    pub fn client(&self, line: &str) -> Ran {
        Ran(self.client_command(line).output().unwrap())
    }

    /// Runs a client that must succeed, and returns its `--stats`.
    #[track_caller]
    pub fn stats(&self, line: &str) -> Value {
        self.client(&format!("--stats stats.json {line}")).ok();
        serde_json::from_slice(&self.read("stats.json")).unwrap()
    }

    /// Serves `www/` with `cert.pem`, on a free loopback port unless `line` says where.
    pub fn serve(&self, line: &str) -> Server {
        let listen = if line.contains("--listen") {
            ""
        } else {
            "--listen 127.0.0.1:0"
        };
        Server::start(self.server_command(&format!(
            "{listen} --root www --cert cert.pem --key key.pem {line}"
        )))
    }
}

/// A program that has ended.
pub struct Ran(pub Output);

impl Ran {
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    #[track_caller]
    pub fn ok(self) -> Vec<u8> {
        assert!(
            self.0.status.success(),
            "{}: {}",
            self.0.status,
            self.stderr()
        );
        self.0.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.ok()).unwrap()
    }

    /// Checks for this exit code, and for one line that has these words.
    #[track_caller]
    pub fn fails(&self, code: i32, words: &str) {
        let stderr = self.stderr();
        let lines: Vec<_> = stderr
            .lines()
            .filter(|line| !line.contains("sysctl"))
            .collect();
        assert_eq!(self.0.status.code(), Some(code), "{stderr}");
        assert!(
            lines.len() == 1 && lines[0].contains(words),
            "expected \"{words}\" in: {stderr}"
        );
    }
}

/// A running program, which is killed when dropped.
pub struct Process(Option<Child>);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child().try_wait().unwrap().is_none()
    }

    /// A figure in kB from the kernel's status of the process, while it runs.
    pub fn kilobytes(&mut self, name: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child().id())).ok()?;
        status
            .lines()
            .find(|line| line.starts_with(name))?
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
    }

    pub fn wait(mut self) -> Ran {
        Ran(self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = (child.kill(), child.wait());
        }
    }
}

pub struct Server {
    pub process: Process,
    pub stdout: BufReader<ChildStdout>,
    pub addr: SocketAddr,
    /// Without a slash at the end.
    pub url: String,
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let mut process = Process::start(&mut command);
        let mut stdout = BufReader::new(process.child().stdout.take().unwrap());
        let mut line = String::new();
        stdout.read_line(&mut line).unwrap();
        let Some(addr) = line.trim().strip_prefix("listening on ") else {
            panic!("the server did not start: {}", process.wait().stderr());
        };
        Self {
            process,
            stdout,
            addr: addr.parse().unwrap(),
            url: format!("https://{addr}"),
        }
    }

    /// Stops it gracefully and returns its standard error.
    pub fn stop(mut self) -> String {
        self.process.signal(Signal::TERM);
        let ran = self.process.wait();
        let stderr = ran.stderr();
        ran.ok();
        stderr
    }
}

/// A response as `-i` shows it.
pub struct Response {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Response {
    #[track_caller]
    pub fn get(folder: &Folder, line: &str) -> Self {
        let output = folder.client(&format!("-i {line}")).ok();
        let end = output
            .windows(4)
            .position(|bytes| bytes == b"\r\n\r\n")
            .unwrap();
        let head = String::from_utf8(output[..end].to_vec()).unwrap();
        Self {
            status: head["HTTP/3 ".len()..][..3].parse().unwrap(),
            head,
            body: output[end + 4..].to_vec(),
        }
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self
            .head
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.head))
    }
}
