//! Durable tasks on real databases. Each test that takes a `Database` runs on both kinds.

#![cfg(unix)]

/// Makes two tests of each async function that takes a `Database`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::{Database, bounded};

            #[tokio::test]
            async fn sqlite() {
                bounded(super::$test(Database::sqlite())).await;
            }

            #[tokio::test]
            async fn postgres() {
                if let Some(database) = Database::postgres() {
                    bounded(super::$test(database)).await;
                }
            }
        }
    )*};
}

mod command;
mod gates;
mod opening;
mod support;
mod tasks;
