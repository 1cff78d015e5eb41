//! Fork/join: children that stay with their parent, unencoded, unless a slot or a node is idle.

mod child;
mod join;

pub use join::Fork;

use crate::codec::encoding::encode_key;
use crate::task::context::Context;
use crate::task::{NoError, Task};
use child::{Local, Typed};
use serde::Serialize;

impl Context {
    /// Makes `task` a child that an idle slot or node may steal. If none does, it runs here when it
    /// is awaited, at about the cost of a boxed call.
    ///
    /// The filter, priority, timeout and failover policy of the tree's root cover it. A node steals
    /// it only if it has registered `T`.
    ///
    /// ```
    /// use tasklane::{Context, Task, TaskError};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Fib(u64);
    ///
    /// impl Task for Fib {
    ///     const NAME: &'static str = "fib";
    ///     type Output = u64;
    ///     type Error = TaskError;
    ///
    ///     async fn run(self, cx: Context) -> Result<u64, TaskError> {
    ///         if self.0 < 2 {
    ///             return Ok(self.0);
    ///         }
    ///         let left = cx.fork(Fib(self.0 - 1));
    ///         Ok(cx.inline(Fib(self.0 - 2)).await? + left.await?)
    ///     }
    /// }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// assert_eq!(Fib(10).run(Context::builder().build()).await, Ok(55));
    /// # }
    /// ```
    #[inline]
    pub fn fork<T: Task>(&self, task: T) -> Fork<T::Output, T::Error> {
        Fork::queue(self, |place| Typed(task, place), Ok(None))
    }

    /// Runs `task` here, as a child, when it is awaited.
    #[inline]
    pub fn inline<T: Task>(&self, task: T) -> Fork<T::Output, T::Error> {
        Fork::inline(self, task)
    }

    /// Sends `task` at once to where `key` lives among the tree's nodes, by the default hash. It sees
    /// the key in [`keys`](Self::keys). For a locator of your own, use [`executor`](Self::executor).
    pub fn fork_at<T: Task, K: Serialize + ?Sized>(
        &self,
        key: &K,
        task: T,
    ) -> Fork<T::Output, T::Error> {
        let key = encode_key(key, self.limits()).map(Some);
        Fork::queue(self, |place| Typed(task, place), key.map_err(Into::into))
    }

    /// As [`fork`](Self::fork), for a future that only this node's slots may take.
    pub fn fork_local<F>(&self, future: F) -> Fork<F::Output, NoError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        Fork::queue(self, |place| Local(future, place), Ok(None))
    }
}
