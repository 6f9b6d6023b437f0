//! A server's keys as the transport sees them, and the threads that decapsulate.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, process};

use revquic::early_key::{Attempt, Claim, Job, KeyStore, PublicKey, Verdict};

use crate::budget::Budget;
use crate::rotation::{Ring, Rotation};
use crate::{Options, StartError, lock};

/// Jobs that may wait for each thread, which is about a third of a second's work.
const QUEUE_PER_THREAD: usize = 128;

/// A server's early keys, for [`early_key_store`](revquic::ConfigBuilder::early_key_store).
///
/// All threads and endpoints of a process share one. The keys exist only in its memory, and
/// dropping it wipes them.
pub struct Server {
    pub(crate) ring: Arc<Ring>,
    budget: Mutex<Budget>,
    /// Decapsulations on packet threads must fit this one too.
    inline_budget: Mutex<Budget>,
    jobs: Option<SyncSender<Job>>,
    threads: Vec<JoinHandle<()>>,
    /// A forked child does not see what its parent accepts, so it must give no verdicts.
    process: u32,
}

/// The state of a [`Server`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The capacity of the key being handed out, if there is one.
    pub capacity: Option<u32>,
    /// The handshakes that the newest key has seen.
    pub punctures: u64,
    /// How much of the next key is made, from 0 to 1, while that goes on.
    pub progress: Option<f64>,
    /// The memory that secrets take, with those of the key being made.
    pub secret_bytes: u64,
}

impl Server {
    /// Starts making a key, and returns at once. Until it is ready, handshakes are ordinary ones.
    ///
    /// While a large key is made, a small one serves from the first second on.
    pub fn start(options: Options) -> Result<Arc<Self>, StartError> {
        options.check()?;
        let (jobs, queue) = sync_channel(QUEUE_PER_THREAD * options.decapsulation_threads);
        let queue = Arc::new(Mutex::new(queue));
        let mut server = Self {
            ring: Arc::default(),
            budget: Mutex::new(Budget::new(options.per_second(), Instant::now())),
            inline_budget: Mutex::new(Budget::new(options.inline_per_second(), Instant::now())),
            jobs: Some(jobs),
            threads: Vec::new(),
            process: process::id(),
        };
        for _ in 0..options.decapsulation_threads {
            let queue = Arc::clone(&queue);
            server.add_thread("fs0rtt-decap", move || run_jobs(&queue))?;
        }
        let ring = Arc::clone(&server.ring);
        server.add_thread("fs0rtt-rotate", move || Rotation::run(ring, options))?;
        Ok(Arc::new(server))
    }

    fn add_thread(
        &mut self,
        name: &str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<(), StartError> {
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        self.threads.push(thread.map_err(StartError::Thread)?);
        Ok(())
    }

    /// Waits until the first key is ready. Returns false if `limit` passes first.
    pub fn wait_for_key(&self, limit: Duration) -> bool {
        let Ring {
            keys, key_added, ..
        } = &*self.ring;
        let waited = key_added.wait_timeout_while(lock(keys), limit, |keys| keys.is_empty());
        waited.is_ok_and(|(keys, _)| !keys.is_empty())
    }

    /// How far the keys are.
    pub fn status(&self) -> Status {
        let (keys, making) = (lock(&self.ring.keys).clone(), *lock(&self.ring.making));
        let done = self.ring.progress.slots_done.load(Ordering::Relaxed);
        let in_service: u64 = keys.iter().map(|key| key.secret_bytes()).sum();
        Status {
            capacity: (keys.last().filter(|key| key.is_usable())).map(|key| key.capacity),
            punctures: keys.last().map_or(0, |key| key.punctures()),
            progress: making.map(|size| (done as f64 / size.slots() as f64).min(1.0)),
            secret_bytes: in_service + making.map_or(0, |size| size.secret_bytes()),
        }
    }

    fn is_forked(&self) -> bool {
        process::id() != self.process
    }
}

fn run_jobs(queue: &Mutex<Receiver<Job>>) {
    let next = || lock(queue).recv();
    while let Ok(job) = next() {
        // The job calls the application, whose panic must not cost a thread.
        drop(catch_unwind(AssertUnwindSafe(|| job.run())));
    }
}

impl KeyStore for Server {
    fn current(&self) -> Option<PublicKey> {
        if self.is_forked() {
            return None;
        }
        let newest = lock(&self.ring.keys).last().cloned()?;
        newest.is_usable().then(|| newest.public.clone())
    }

    fn puncture(&self, attempt: &Attempt<'_>) -> Result<Box<dyn Claim>, Verdict> {
        if self.is_forked() {
            return Err(Verdict::UnknownKey);
        }
        let key = (lock(&self.ring.keys).iter())
            .find(|key| key.public.id() == attempt.key)
            .cloned();
        let claim = key.ok_or(Verdict::UnknownKey)?.puncture(attempt)?;
        let spend =
            |budget: &Mutex<Budget>| lock(budget).spend(attempt.is_validated, Instant::now());
        if (!attempt.is_inline || spend(&self.inline_budget)) && spend(&self.budget) {
            Ok(Box::new(claim))
        } else {
            Err(Verdict::NeverAccepted)
        }
    }

    fn spawn(&self, job: Job) {
        // A full queue hands the job back, and dropping it refuses the early data.
        drop(self.jobs.as_ref().map(|jobs| jobs.try_send(job)));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.is_forked() {
            // The threads were not copied, so their handles must not be touched.
            return std::mem::forget((std::mem::take(&mut self.threads), self.jobs.take()));
        }
        self.ring.progress.cancelled.store(true, Ordering::Relaxed);
        self.jobs = None;
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            // The last reference can go with a callback that one of them drops.
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.status()).finish()
    }
}
