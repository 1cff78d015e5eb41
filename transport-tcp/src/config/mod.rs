//! A node's settings from a file and the environment.

mod value;

use crate::tls::{DEFAULT_NAME, FILES};
use crate::{Tcp, Tls};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use tasklane::{Node, NodeBuilder, StartError};
use value::{FromText, Size, Span};

const PREFIX: &str = "TASKLANE_";

/// A config that could not be read. It names the file and line, or the variable.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// The message, since this is what `unwrap` and `main` print.
impl std::fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

macro_rules! config {
    (
        transport { $($own:ident: $own_kind:ty,)* }
        node { $($key:ident: $kind:ty => |$node:ident, $value:ident| $apply:expr,)* }
    ) => {
        /// The settings of a node and of its transport that need no code. All are optional.
        ///
        /// The keys are the names of [`NodeBuilder`]'s and [`Tcp`]'s methods; the manual's Operations page lists
        /// them. It can also be a field of your own config, in any format that serde reads.
        ///
        /// ```
        /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
        /// let config: tasklane_tcp::Config = "listen = '127.0.0.1:0'\nslots = 3".parse()?;
        /// let node = config.start(tasklane::Node::builder()).await?;
        /// assert_eq!(node.member().slots(), 3);
        /// # Ok(()) }
        /// ```
        #[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Config {
            $($own: Option<$own_kind>,)*
            $($key: Option<$kind>,)*
        }

        impl Config {
            /// `None` if there is no such key.
            fn assign(&mut self, key: &str, text: &str) -> Option<Result<(), String>> {
                Some(match key {
                    $(stringify!($own) => FromText::from_text(text).map(|it| self.$own = Some(it)),)*
                    $(stringify!($key) => FromText::from_text(text).map(|it| self.$key = Some(it)),)*
                    _ => return None,
                })
            }

            /// Gives `node` the settings that are in this config, in place of those it has. Peers,
            /// labels and resources are added to its own.
            pub fn apply(&self, mut node: NodeBuilder) -> NodeBuilder {
                $(if let Some($value) = &self.$key {
                    node = { let $node = node; $apply };
                })*
                node
            }
        }
    };
}

config! {
    transport {
        listen: String,
        advertise: String,
        insecure: bool,
        tls: PathBuf,
        tls_ca: PathBuf,
        tls_cert: PathBuf,
        tls_key: PathBuf,
        tls_name: String,
    }
    node {
        name: String => |node, it| node.name(it),
        cluster: String => |node, it| node.cluster(it),
        peers: Vec<String> => |node, it| node.peers(it),
        slots: usize => |node, it| node.slots(*it),
        site: String => |node, it| node.site(it),
        rack: String => |node, it| node.rack(it),
        machine: String => |node, it| node.machine(it),
        labels: BTreeMap<String, String> =>
            |node, it| it.iter().fold(node, |node, (key, value)| node.label(key, value)),
        resources: BTreeMap<String, u32> =>
            |node, it| it.iter().fold(node, |node, (name, units)| node.resource(name, *units)),
        max_slotless: u32 => |node, it| node.max_slotless(*it),
        failure_timeout: Span => |node, it| node.failure_timeout(it.0),
        trust_refusals: bool => |node, it| node.trust_refusals(*it),
        min_members: usize => |node, it| node.min_members(*it),
        placement_timeout: Span => |node, it| node.placement_timeout(it.0),
        max_payload: Size => |node, it| node.max_payload(it.bytes()),
        max_value_depth: usize => |node, it| node.max_value_depth(*it),
        max_tasks: usize => |node, it| node.max_tasks(*it),
        max_task_bytes: Size => |node, it| node.max_task_bytes(it.bytes()),
        max_fork_depth: usize => |node, it| node.max_fork_depth(*it),
        shuffle_memory: Size => |node, it| node.shuffle_memory(it.bytes()),
        spill_folder: PathBuf => |node, it| node.spill_folder(it),
        aggregator_memory: Size => |node, it| node.aggregator_memory(it.bytes()),
        worker_memory: Size => |node, it| node.worker_memory(it.bytes()),
    }
}

impl std::str::FromStr for Config {
    type Err = ConfigError;

    /// Reads TOML, and not the environment.
    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        toml::from_str(text).map_err(|error| {
            let before =
                &text[..error.span().map_or(0, |span| text.floor_char_boundary(span.start))];
            let number = before.matches('\n').count();
            let line = text.lines().nth(number).unwrap_or_default().trim_start_matches('\u{feff}');
            let problem = match line.chars().find(|it| it.is_whitespace() && !it.is_ascii()) {
                Some(space) => &format!(
                    "{}; this line has U+{:04X}, which TOML does not take for a space",
                    error.message(),
                    u32::from(space)
                ),
                None => error.message(),
            };
            ConfigError(format!("line {}, {:?}: {problem}", number + 1, line.trim()))
        })
    }
}

impl Config {
    /// Reads a TOML file, and then the environment as [`with_env`](Self::with_env) does. Relative
    /// paths in the file start from its folder.
    ///
    /// # Errors
    /// If the file cannot be read, or has a key that is unknown or a value of the wrong kind.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let named = |problem: String| ConfigError(format!("{}: {problem}", path.display()));
        let text = std::fs::read_to_string(path).map_err(|error| named(error.to_string()))?;
        let mut config: Self = text.parse().map_err(|ConfigError(problem)| named(problem))?;
        let Self { tls, tls_ca, tls_cert, tls_key, spill_folder, .. } = &mut config;
        for given in [tls, tls_ca, tls_cert, tls_key, spill_folder].into_iter().flatten() {
            *given = path.parent().unwrap_or(path).join(&given);
        }
        config.with_env()
    }

    /// Lets variables such as `TASKLANE_FAILURE_TIMEOUT` replace their keys' values. One that is
    /// empty does nothing. One that names no key is logged and left, since Kubernetes makes such
    /// variables for a service called `tasklane`.
    ///
    /// # Errors
    /// If a value is of the wrong kind.
    pub fn with_env(mut self) -> Result<Self, ConfigError> {
        for (variable, text) in std::env::vars_os() {
            let (variable, text) = (variable.to_string_lossy(), text.to_string_lossy());
            let Some(key) = variable.strip_prefix(PREFIX).filter(|_| !text.trim().is_empty())
            else {
                continue;
            };
            match self.assign(&key.to_ascii_lowercase(), text.trim()) {
                Some(set) => {
                    set.map_err(|problem| ConfigError(format!("{variable}: {problem}")))?
                }
                None => tracing::warn!(?variable, "this variable names no setting"),
            }
        }
        Ok(self)
    }

    /// Replaces one key's value, which is written as for its variable. It suits your own flags.
    ///
    /// # Errors
    /// If the key is unknown, or the value is of the wrong kind.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let set = self.assign(key, value).unwrap_or_else(|| Err("there is no such key".into()));
        set.map_err(|problem| ConfigError(format!("`{key}`: {problem}")))
    }

    /// The value of `cluster`.
    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// The value of `listen`.
    pub fn listen(&self) -> Option<&str> {
        self.listen.as_deref()
    }

    /// Where it says that the cluster is: the address of its own node, and then its peers'.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        let own = self.advertise.as_ref().or(self.listen.as_ref());
        own.into_iter().chain(self.peers.iter().flatten()).map(String::as_str)
    }

    /// Gives `tcp` this config's keys and its `insecure`.
    ///
    /// # Errors
    /// If the keys cannot be read, or only some of them are named.
    pub fn secure(&self, mut tcp: Tcp) -> io::Result<Tcp> {
        if self.insecure == Some(true) {
            tcp = tcp.insecure();
        }
        let given = [&self.tls_ca, &self.tls_cert, &self.tls_key];
        let file = |n: usize| given[n].clone().or_else(|| Some(self.tls.as_ref()?.join(FILES[n])));
        match ([0, 1, 2].map(file), self.tls_name.as_deref()) {
            ([None, None, None], None) => Ok(tcp),
            ([Some(ca), Some(cert), Some(key)], name) => {
                Ok(tcp.tls(Tls::from_pem_files(ca, cert, key, name.unwrap_or(DEFAULT_NAME))?))
            }
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "TLS needs the folder `tls`, or all of `tls_ca`, `tls_cert` and `tls_key`",
            )),
        }
    }

    /// Starts `node` with these settings, over TCP. Without `listen` it only dials.
    ///
    /// # Errors
    /// As [`secure`](Self::secure), [`Tcp::bind`] and [`NodeBuilder::start`].
    pub async fn start(&self, node: NodeBuilder) -> Result<Node, StartError> {
        let tcp = match (&self.listen, &self.advertise) {
            (Some(listen), Some(advertise)) => Tcp::bind(listen).await?.advertise(advertise),
            (Some(listen), None) => Tcp::bind(listen).await?,
            (None, Some(_)) => Err(tasklane::SettingError::new("advertise", "needs `listen`"))?,
            (None, None) => Tcp::dial_only(),
        };
        self.apply(node).start(self.secure(tcp)?).await
    }
}
