//! levee's two processes. `supervisor` starts a `worker`, which goes through `preflight`, `wiring` and `shutdown`.

mod audit_log;
mod error;
mod limits;
mod ports;
mod preflight;
mod reload;
mod shutdown;
mod supervisor;
mod tasks;
mod wiring;
mod worker;

pub(crate) use self::error::Error;
use crate::config::loader::Loader;

/// Runs `serve` or `watch`, as `loader.role` says, until SIGTERM or SIGINT.
pub(crate) fn run(loader: Loader, history: bool) -> Result<(), Error> {
    // Unhandled, this signal kills a process whose log reaches `ulimit -f`. Handled, the write only fails.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())?;
    if std::env::var_os(supervisor::WORKER_VARIABLE).is_some() {
        return worker::run(loader, history);
    }
    std::process::exit(supervisor::run()?)
}
