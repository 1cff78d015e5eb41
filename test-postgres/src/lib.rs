//! A throw-away PostgreSQL server on loopback, for Tasklane's own tests and benchmarks.

use rustix::process::{Pid, Signal, geteuid, kill_process};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// With this variable set, a test that finds no PostgreSQL fails.
const REQUIRED: &str = "TASKLANE_REQUIRE_POSTGRES";
/// PostgreSQL will not run as root, which therefore runs it as this user.
const NOBODY: u32 = 65534;
const PASSWORD: &str = "correct-horse";
const LONGEST_START: Duration = Duration::from_secs(60);

/// A server with PostgreSQL's default settings and a password. It ends, with its files, when dropped.
#[derive(Debug)]
pub struct Server {
    programs: PathBuf,
    port: u16,
    process: Option<Child>,
    folder: TempDir,
}

/// The folder that has `initdb`: on the path, or where Debian keeps it.
fn find_programs() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debian = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path().join("bin"));
    let mut folders = std::env::split_paths(&path).chain(debian);
    folders.find_map(|folder| Some(folder.join("initdb").canonicalize().ok()?.parent()?.into()))
}

impl Server {
    /// Starts one.
    ///
    /// # Errors
    /// [`NotFound`](io::ErrorKind::NotFound) if PostgreSQL is not installed.
    pub fn start() -> io::Result<Self> {
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, "PostgreSQL's `initdb` is not installed");
        let (programs, folder) = (find_programs().ok_or_else(missing)?, tempfile::tempdir()?);
        let mut server = Self { programs, port: 0, process: None, folder };
        server.write("password", PASSWORD)?;
        server.own(server.folder.path())?;
        let options = [
            "-Ddata",
            "-Upostgres",
            "--pwfile=password",
            "-Ascram-sha-256",
            "-EUTF8",
            "--locale=C",
            "--no-sync",
        ];
        let made = server.command("initdb").args(options).output()?;
        if !made.status.success() {
            return Err(io::Error::other(format!(
                "initdb: {}",
                String::from_utf8_lossy(&made.stderr)
            )));
        }
        // Another may take a free port before the server does.
        let mut tries = 0..3;
        loop {
            server.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            match server.resume() {
                Err(_) if tries.next().is_some() => {}
                started => return started.map(|()| server),
            }
        }
    }

    /// Starts one or, if PostgreSQL is not installed, says that the test is left out.
    ///
    /// # Panics
    /// If it cannot be started, or is missing while `TASKLANE_REQUIRE_POSTGRES` is set.
    pub fn for_test() -> Option<Self> {
        if find_programs().is_none() && std::env::var_os(REQUIRED).is_none() {
            // Past the test harness, which keeps what `eprintln!` writes to itself.
            let test = std::thread::current();
            let _ = writeln!(
                io::stderr(),
                "left out, as PostgreSQL is not installed: {}",
                test.name().unwrap_or("a test")
            );
            return None;
        }
        Some(Self::start().expect("PostgreSQL starts"))
    }

    /// That of its superuser and first database.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    fn own(&self, path: &Path) -> io::Result<()> {
        if geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY))
        } else {
            Ok(())
        }
    }

    /// Writes a file that only the server may read, such as `data/server.key`, and returns its path.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn write(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text)?;
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        self.own(&path).map(|()| path)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs SQL in one transaction through `psql`, and returns what that prints.
    ///
    /// # Errors
    /// What the server has said against it.
    pub fn sql(&self, sql: &str) -> io::Result<String> {
        let output = self
            .command("psql")
            .args(["-XAtq", "-vON_ERROR_STOP=1", "-c", sql, &self.url()])
            .output()?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).trim_end().into()),
            false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Stops it as a crash would, so that it has to recover when it resumes.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = kill_process(Pid::from_child(&process), Signal::QUIT);
            let _ = process.wait();
        }
    }

    /// Starts it unless it runs, and waits until it takes connections.
    ///
    /// # Errors
    /// With its log, if it does not.
    pub fn resume(&mut self) -> io::Result<()> {
        if self.process.is_some() {
            return Ok(());
        }
        let (log, began) = (self.folder.path().join("log"), Instant::now());
        let mut command = self.command("postgres");
        command.args(["-Ddata", "-h127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        let process = self
            .process
            .insert(command.stdout(Stdio::null()).stderr(std::fs::File::create(&log)?).spawn()?);
        loop {
            let said = std::fs::read_to_string(&log)?;
            if said.contains("ready to accept connections") {
                return Ok(());
            } else if process.try_wait()?.is_some() {
                self.process = None;
                return Err(io::Error::other(format!("PostgreSQL has ended: {said}")));
            } else if began.elapsed() > LONGEST_START {
                self.crash();
                return Err(io::Error::other(format!("PostgreSQL does not start: {said}")));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
