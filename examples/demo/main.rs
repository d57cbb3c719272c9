//! The demo. `scripts/demo` builds and runs it.

mod full_etcd;
mod incidents;
mod remedies;
mod stage;
mod storms;

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use self::stage::{Stage, chapter, say};
use self::storms::Storm;

#[tokio::main]
async fn main() -> ExitCode {
    let stay = std::env::args().any(|argument| argument == "--stay");
    let [mut interrupt, mut terminate, mut hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).expect("a signal handler"));
    // Whichever comes first, the story is dropped, and its processes and files with it.
    let status = tokio::select! {
        () = story(stay) => 0,
        _ = interrupt.recv() => 130,
        _ = terminate.recv() => 143,
        _ = hangup.recv() => 129,
    };
    say("\nEverything that the demo started has been stopped.");
    ExitCode::from(status)
}

async fn story(stay: bool) {
    let mut stage = Stage::start().await;
    incidents::restarts(&mut stage).await;
    // A finding needs some seconds of evidence, so each storm starts ahead of its chapter.
    let _missing_node = Storm::missing_node(&stage.apiserver);
    incidents::allocations(&stage).await;
    incidents::large_bitmap(&stage).await;
    incidents::changed_range(&mut stage).await;

    let (second_apiserver, second_levee) = stage.second_node().await;
    let churn = Storm::refused_services(&stage.apiserver).await;
    let _fight = Storm::fight(&stage.apiserver, &second_apiserver).await;
    incidents::churn(&stage).await;
    let fight = incidents::fight(&stage).await;
    incidents::missing_node(&stage).await;
    drop(churn);

    let rule = remedies::rule(&stage, &second_levee, &fight).await;
    remedies::brake(&stage, &second_apiserver).await;
    remedies::shield(&stage, &rule).await;
    full_etcd::play(&stage.binary).await;

    if !stay {
        say("\nTo look around for yourself, in the terminal and on the page: scripts/demo --stay");
        return;
    }
    let _churn = Storm::refused_services(&stage.apiserver).await;
    chapter("Your turn", "The storms go on until Ctrl-C. Which key is fought over, which field, and by whom?");
    let (admin, directory) = (&stage.levee.admin, stage.binary.parent().expect("a folder").display());
    say(format!("\nThe page: http://{admin}/\n\nIn another terminal:"));
    say(format!("  export PATH=\"{directory}:$PATH\" LEVEE_ADMIN={admin}"));
    say("  levee top\n  levee findings\n  levee explain clusters/default/prod");
    say(format!("  levee audit {}", stage.levee.audit_path().display()));
    say(format!("\nlevee reloads {} when you edit it.", stage.levee.dir().join("levee.toml").display()));
    say(format!("For kubectl: --kubeconfig {}", stage.apiserver.kubeconfig("admin").display()));
    std::future::pending().await
}
