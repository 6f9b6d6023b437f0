//! The server's process, and what the kernel and Valgrind know about it.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::net::SocketAddr;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use revquic::{Identity, Trust};
use tempfile::TempDir;

use crate::Result;

pub struct Program {
    path: String,
    folder: TempDir,
    trust: Trust,
}

impl Program {
    pub fn new(path: &str, identity: Identity) -> Result<Self> {
        let (folder, pem) = (tempfile::tempdir()?, identity.certificate_pem());
        let trust = Trust::from_pem(pem.as_bytes())?;
        fs::write(folder.path().join("pem"), pem + &identity.private_key_pem())?;
        let path = path.into();
        Ok(Self {
            path,
            folder,
            trust,
        })
    }

    /// With a capacity, it returns once that key is ready.
    pub fn start(&self, capacity: Option<u32>, flags: &[&str]) -> Result<Server> {
        self.spawn(Command::new(&self.path).args(flags), capacity)
    }

    pub fn start_counted(&self, capacity: Option<u32>) -> Result<Server> {
        let out = format!(
            "--cachegrind-out-file={}/counts",
            self.folder.path().display()
        );
        let options = [
            "--tool=cachegrind",
            "--cache-sim=no",
            "--vgdb=yes",
            &out,
            &self.path,
        ];
        self.spawn(Command::new("valgrind").args(options), capacity)
    }

    fn spawn(&self, command: &mut Command, capacity: Option<u32>) -> Result<Server> {
        command.args("--listen 127.0.0.1:0 --generate --early-data --mtu 1200 --cert".split(' '));
        command.arg(self.folder.path().join("pem"));
        if let Some(capacity) = capacity {
            command.args(["--fs0rtt", "--fs0rtt-budget", "100000", "--fs0rtt-capacity"]);
            command.arg(capacity.to_string());
        }
        let spawned = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = spawned.map_err(|error| format!("{:?}: {error}", command.get_program()))?;
        let mut banner = String::new();
        BufReader::new(child.stdout.take().ok_or("no pipe")?).read_line(&mut banner)?;
        let address = banner.trim().strip_prefix("listening on ");
        let mut server = Server {
            address: address.ok_or("the server did not start")?.parse()?,
            trust: self.trust.clone(),
            path: self.path.clone(),
            log: BufReader::new(child.stderr.take().ok_or("no pipe")?).lines(),
            child,
        };
        if let Some(capacity) = capacity {
            server.wait_for(&format!("key ready for {capacity} "))?;
        }
        Ok(server)
    }
}

pub struct Server {
    pub address: SocketAddr,
    pub trust: Trust,
    path: String,
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

/// The number that is word `index` of `text`.
fn word(text: &str, index: usize) -> Result<u64> {
    let word = text.split_whitespace().nth(index).ok_or("too few words")?;
    Ok(word.replace(',', "").parse()?)
}

impl Server {
    /// What follows `words` in the next line of its log that has them.
    pub fn wait_for(&mut self, words: &str) -> Result<String> {
        let mut lines = self.log.by_ref().map_while(|line| line.ok());
        let rest = lines.find_map(|line| Some(line.split_once(words)?.1.to_owned()));
        Ok(rest.ok_or(format!("the server ended without saying \"{words}\""))?)
    }

    /// The processor time of the threads that it has now, to the nanosecond.
    pub fn busy_time(&self) -> Result<Duration> {
        let mut nanos = 0;
        for task in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            nanos += word(&fs::read_to_string(task?.path().join("schedstat"))?, 0)?;
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// With that of threads that have ended, in steps of 10 ms.
    pub fn total_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, fields) = stat.rsplit_once(')').ok_or("no name")?;
        Ok(Duration::from_millis(
            10 * (word(fields, 11)? + word(fields, 12)?),
        ))
    }

    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let (_, rest) = status.split_once(field).ok_or("no such field")?;
        Ok(word(rest, 1)? as f64 * 1024e-6)
    }

    /// Valgrind runs the ADX instructions but hides that the processor has them. This makes a
    /// counted server's `blst` choose the code that it runs natively.
    pub fn reveal_adx(&self) -> Result<()> {
        if !fs::read_to_string("/proc/cpuinfo")?.contains(" adx") {
            return Err("this processor has no ADX".into());
        }
        let attach = format!("target remote | vgdb --pid={}", self.child.id());
        let set = "set var *(int *)&__blst_platform_cap |= 1";
        let gdb = Command::new("gdb")
            .args(["-batch", &self.path, "-ex", &attach, "-ex", set])
            .output()?;
        match gdb.status.success() {
            true => Ok(()),
            false => Err(format!("gdb: {}", String::from_utf8_lossy(&gdb.stderr)).into()),
        }
    }

    /// Stops a counted server.
    pub fn instructions(mut self) -> Result<u64> {
        Command::new("sh")
            .args(["-c", &format!("kill {}", self.child.id())])
            .status()?;
        word(&self.wait_for("refs:")?, 0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
