//! A QEMU guest with the card, whose console is a shell.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};

use crate::wire::Wire;

pub const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target");
const PATIENCE: Duration = Duration::from_secs(600);

/// A process that is killed when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Guest {
    qemu: Process,
    console: Receiver<String>,
    wire: Arc<Mutex<Wire>>,
}

impl Guest {
    /// Its clients will reach the `server` on this machine.
    pub fn boot(server: SocketAddr) -> Self {
        let (pci, their_pci) = UnixStream::pair().unwrap();
        let (nic, their_nic) = UnixDatagram::pair().unwrap();
        let [pci_fd, nic_fd] = [their_pci.as_fd(), their_nic.as_fd()].map(|fd| {
            fcntl_setfd(fd, FdFlags::empty()).unwrap();
            fd.as_raw_fd()
        });
        // Without AES instructions, TLS would choose ChaCha20.
        let options = format!(
            "-nodefaults -no-reboot -display none -serial stdio -accel tcg -cpu Westmere -m 256 \
             -M q35,memory-backend=m -object memory-backend-memfd,id=m,size=256M,share=on \
             -device x-pci-proxy-dev,id=card,fd={pci_fd},addr=5 -netdev socket,id=wire,fd={nic_fd} \
             -device virtio-net-pci,netdev=wire,mac=02:00:00:00:00:01,romfile= \
             -kernel kernel/vmlinuz -initrd initramfs"
        );
        let kernel_line =
            "console=ttyS0 quiet panic=-1 oops=panic no_timer_check slub_debug=FZP page_poison=1";
        let qemu = Command::new("qemu-system-x86_64")
            .args(options.split(' ').chain(["-append", kernel_line]))
            .current_dir(format!("{TARGET}/fpga"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut qemu = Process(qemu.expect("QEMU"));
        drop((their_pci, their_nic));

        let (lines, console) = channel();
        let output = BufReader::new(qemu.0.stdout.take().unwrap()).split(b'\n');
        thread::spawn(move || {
            let text = |line: Vec<u8>| String::from_utf8_lossy(&line).trim_end().to_owned();
            (output.map_while(Result::ok)).try_for_each(|line| lines.send(text(line)))
        });
        let wire = Arc::new(Mutex::new(Wire::new(nic, server)));
        let shared = wire.clone();
        thread::spawn(move || Wire::run(&shared, &pci));
        let guest = Self {
            qemu,
            console,
            wire,
        };
        guest.output("booting");
        guest
    }

    pub fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap()
    }

    /// Runs a line of shell that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        writeln!(self.qemu.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.output(line)
    }

    /// Starts a command in the background, with its output in the file `name`.
    #[track_caller]
    pub fn start(&self, name: &str, command: &str) {
        self.run(&format!(": >{name}; {command} >{name} 2>&1 & {name}=$!"));
    }

    /// Waits for a background command to print `words`.
    #[track_caller]
    pub fn expect(&self, name: &str, words: &str) {
        self.run(&format!(
            "until grep -q '{words}' {name}; do kill -0 ${name} || break; sleep 0.2; done; cat {name}; grep -q '{words}' {name}"
        ));
    }

    /// Waits for a background command to succeed, and returns what it printed.
    #[track_caller]
    pub fn finish(&self, name: &str) -> String {
        self.run(&format!(
            "wait ${name}; status=$?; cat {name}; [ $status = 0 ]"
        ))
    }

    /// Waits until the wire has let in as many datagrams as it may.
    pub fn exhaust_budget(&self) {
        let deadline = Instant::now() + PATIENCE;
        while self.wire().budget > 0 {
            assert!(
                Instant::now() < deadline,
                "no traffic:\n{}",
                self.run("cat client")
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn output(&self, what: &str) -> String {
        let mut output = String::new();
        loop {
            let line = self.console.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|error| panic!("{what}: {error}\n{output}"));
            match line.strip_prefix("@@ ") {
                Some("0") => return output.trim().into(),
                Some(status) => panic!("{what}: status {status}\n{output}"),
                None => output += &(line + "\n"),
            }
        }
    }
}
