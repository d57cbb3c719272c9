//! The same calls go to one etcd directly and to another through levee, and must get the same answers.

mod auth;
mod clients;
mod http_paths;
mod messages;
mod random;
mod rpcs;
mod shortcuts;
mod streams;
mod twins;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

/// Makes three tests of each `async fn(version: &str)`.
macro_rules! on_each_etcd {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn etcd_3_4() {
                super::$scenario("3.4").await;
            }

            #[tokio::test]
            async fn etcd_3_5() {
                super::$scenario("3.5").await;
            }

            #[tokio::test]
            async fn etcd_forky() {
                super::$scenario("forky").await;
            }
        }
    )*};
}
use on_each_etcd;
