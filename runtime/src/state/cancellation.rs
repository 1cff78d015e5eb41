//! The cancellation tokens that an attempt has handed out.

use tokio_util::sync::CancellationToken;

/// The parent of an attempt's tokens. It allocates nothing until the first one is asked for.
///
/// Dropping it cancels them, because a token may outlive every reference to its attempt.
#[derive(Default)]
pub(super) struct Tokens(Option<CancellationToken>);

impl Tokens {
    /// A new token. It is a child, so cancelling it affects neither the attempt nor other tokens.
    pub fn child(&mut self) -> CancellationToken {
        self.0.get_or_insert_default().child_token()
    }

    /// The parent, for the caller to cancel once it has released the attempt's lock.
    pub fn parent(&self) -> Option<CancellationToken> {
        self.0.clone()
    }
}

impl Drop for Tokens {
    fn drop(&mut self) {
        if let Some(parent) = &self.0 {
            parent.cancel();
        }
    }
}
