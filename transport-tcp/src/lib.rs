//! Tasklane's transport over TCP, with mutual [`Tls`] and a [`Config`] for files and the environment.
//!
//! ```
//! use tasklane::Node;
//! use tasklane_tcp::Tcp;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let tcp = Tcp::bind("127.0.0.1:0").await?;
//! let address = tcp.local_addr();
//! let first = Node::builder().start(tcp).await?;
//! let second = Node::builder().peers([address]).start(Tcp::dial_only()).await?;
//! first.wait_for_members(2).await;
//! # Ok(()) }
//! ```

#![warn(missing_debug_implementations)]

mod config;
mod dial;
#[cfg(feature = "keygen")]
mod keygen;
mod listen;
mod resolver;
mod stream;
mod tcp;
mod tls;
mod user;

pub use config::{Config, ConfigError};
pub use stream::{Listener, Stream};
pub use tcp::Tcp;
pub use tls::Tls;
