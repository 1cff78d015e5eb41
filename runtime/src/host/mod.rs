//! All that differs between production and simulation, apart from sockets.
//!
//! It is for `tasklane-sim`, and is not part of the stable API.

mod spill_folder;

use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tasklane_core::Member;
use tasklane_core::internals::{Bug, Event, Fault};
use tokio::runtime::{Builder, Handle};

/// The longest spin: a few times what it takes to wake a thread on a virtual machine.
const SPIN: Duration = Duration::from_micros(100);

/// A future for a [`Host`] to run to its end.
pub type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What a sick machine does to a body.
pub enum Symptom {
    /// It fails like this before it is entered.
    Refuses(Fault),
    /// It fails like this as soon as it is entered.
    Fails(Fault),
    /// It first waits for this.
    Waits(Work),
}

tasklane_core::opaque_debug!(Symptom);

/// The machine that a node runs on.
pub trait Host: Send + Sync + 'static {
    /// Runs the node's driver, on a tokio runtime that users' code cannot hold up.
    ///
    /// # Errors
    /// If there is no thread for it.
    fn drive(&self, driver: Work) -> io::Result<()>;

    /// Keeps the driver's thread awake until `answered` is true, but only for a moment. Returns
    /// whether it became true.
    fn spin(&self, answered: &dyn Fn() -> bool) -> bool {
        answered()
    }

    /// Runs a slot, and so users' tasks.
    fn spawn(&self, slot: Work);

    /// Runs code that may block.
    fn blocking(&self, code: Box<dyn FnOnce() + Send>);

    /// Where a node spills that was given no folder. It is asked at the first spill.
    fn default_spill_folder(&self) -> PathBuf {
        spill_folder::choose()
    }

    /// Tries the folder that a node was given, and returns the path under which to use it.
    ///
    /// # Errors
    /// If no file can be made there.
    fn check_spill_folder(&self, folder: &Path) -> io::Result<PathBuf> {
        spill_folder::check(folder)
    }

    /// Makes a file in `folder` that goes when it is dropped, or with the process.
    ///
    /// # Errors
    /// If it cannot be made.
    fn spill_file(&self, folder: &Path) -> io::Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Mutex::new(tempfile::tempfile_in(folder)?)))
    }

    /// The monotonic clock.
    fn now(&self) -> Duration;

    /// What the node is to know of this machine when it starts.
    fn facts(&self) -> Facts;

    /// Whether [`record`](Self::record) is to be called.
    fn is_recording(&self) -> bool {
        false
    }

    /// Asked only while recording, between taking an attempt and entering it: a delay such as the
    /// system's scheduler may cause there.
    fn hiccup(&self) -> Option<Work> {
        None
    }

    /// Asked only while recording, before each body: what is wrong with this machine.
    fn symptom(&self) -> Option<Symptom> {
        None
    }

    /// Asked only while recording, at each fork: whether to encode it as if it had been stolen.
    fn promotes(&self) -> bool {
        false
    }

    /// Notes an event of `node` in a history.
    fn record(&self, node: &Member, event: Event) {
        let _ = (node, event);
    }
}

/// Where a node keeps the shuffled bytes that its memory budget has no room for.
pub trait SpillFile: Send + Sync {
    /// Writes all of `bytes`, which may begin past the end.
    ///
    /// # Errors
    /// Such as a full disk.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Fills `bytes`.
    ///
    /// # Errors
    /// Such as a file that ends too soon.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

impl SpillFile for Mutex<File> {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut file = self.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(bytes)
    }
}

/// What a node learns from its [`Host`] when it starts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    /// Differs for every node that is ever started.
    pub entropy: u64,
    /// The time since the Unix epoch.
    pub wall_clock: Duration,
    /// The default for the node's machine.
    pub machine: String,
    /// The default for the node's slots.
    pub cores: usize,
    /// Whether a panic ends the process, so that none can be caught.
    pub aborts_on_panic: bool,
    /// A bug for the core to plant, if it was built with any.
    pub bug: Option<Bug>,
}

/// A real machine: tasks run on the runtime that started the node, and the driver on its own thread.
pub(crate) struct System {
    runtime: Option<Handle>,
    origin: Instant,
    entropy: u64,
}

impl System {
    pub fn new() -> io::Result<Self> {
        let runtime = Some(Handle::try_current().map_err(io::Error::other)?);
        let entropy = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self { runtime, origin: Instant::now(), entropy })
    }

    /// For a context without a node, which uses whatever runtime it is called on.
    pub fn unbound() -> Self {
        Self { runtime: None, origin: Instant::now(), entropy: 0 }
    }

    fn runtime(&self) -> Handle {
        self.runtime.clone().unwrap_or_else(Handle::current)
    }
}

impl Host for System {
    fn drive(&self, driver: Work) -> io::Result<()> {
        // A busy driver wakes itself, and must still hear of its sockets every few turns.
        let runtime = Builder::new_current_thread().enable_all().event_interval(3).build()?;
        std::thread::Builder::new().name("tasklane".into()).spawn(move || {
            // A panic has been printed, and dropping the driver has failed the node's tasks.
            let _ = runtime.block_on(runtime.spawn(driver));
            runtime.shutdown_background();
        })?;
        Ok(())
    }

    fn spin(&self, answered: &dyn Fn() -> bool) -> bool {
        let end = Instant::now() + SPIN;
        while !answered() && Instant::now() < end {
            // The thread that is to answer may be waiting for this core.
            std::thread::yield_now();
        }
        answered()
    }

    fn spawn(&self, slot: Work) {
        self.runtime().spawn(slot);
    }

    fn blocking(&self, code: Box<dyn FnOnce() + Send>) {
        self.runtime().spawn_blocking(code);
    }

    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn facts(&self) -> Facts {
        Facts {
            entropy: self.entropy,
            wall_clock: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            machine: gethostname::gethostname().to_string_lossy().into_owned(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            // Cargo builds every crate of a program with its profile's strategy.
            aborts_on_panic: cfg!(panic = "abort"),
            bug: None,
        }
    }
}
