//! Faults under two real apiservers on one etcd cluster: one connected directly, one through levee.

use lab::{Apiserver, Etcd, User, Watch, wait_until};
use serde_json::json;

use crate::serve;

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";

struct Story {
    writer: User,
    /// An apiserver ends its clients' watches when its own watch of etcd fails in a way that it cannot resume.
    direct: Watch,
    proxied: Watch,
    written: usize,
}

impl Story {
    /// Creates an object through levee, and says whether each side's watch then showed it, and nothing else.
    async fn step(&mut self) -> (bool, bool) {
        self.written += 1;
        let name = format!("c{}", self.written);
        let object = json!({"metadata": {"name": name}});
        wait_until("a write", async || matches!(self.writer.post(CONFIGMAPS, &object).await.status, 201 | 409)).await;
        let saw = async |watch: &mut Watch| {
            let event = watch.next().await.filter(|event| event["type"] != "ERROR");
            event.inspect(|event| assert_eq!(event["object"]["metadata"]["name"], name)).is_some()
        };
        tokio::join!(saw(&mut self.direct), saw(&mut self.proxied))
    }

    async fn survives(&mut self, fault: &str) {
        let (direct, proxied) = self.step().await;
        assert!(proxied || !direct, "after {fault}, only the watch through levee ended");
        assert!(direct || fault == "quorum is lost", "{fault} ended even the direct watch");
    }
}

#[tokio::test]
async fn its_watchers_stay_open_wherever_they_would_on_a_direct_connection() {
    // On a crowded machine, etcd's own timeouts would add elections that the test did not ask for.
    let mut members = Etcd::builder().flags(["--election-timeout=1500"]).cluster(3).await;
    let mut levee = serve(&Etcd::urls(&members)).start().await;
    let (urls, url) = (Etcd::urls(&members), levee.url());
    let (direct, proxied) = tokio::join!(Apiserver::start(&urls), Apiserver::start(&url));
    let mut story = Story {
        writer: proxied.admin.clone(),
        direct: direct.admin.watch(CONFIGMAPS, "0").await,
        proxied: proxied.admin.watch(CONFIGMAPS, "0").await,
        written: 0,
    };
    story.survives("nothing").await;

    // In turn, so that each apiserver's watch is on the member that goes at least once.
    for (index, member) in members.iter_mut().enumerate() {
        if index == 0 {
            member.stop().await
        } else {
            member.kill()
        }
        story.survives("a member is lost").await;
        member.restart().await;
    }
    assert!(levee.stop().await.success());
    levee.restart().await;
    story.survives("levee stops").await;
    levee.restart().await;
    story.survives("levee is killed").await;

    members.iter().for_each(Etcd::freeze);
    wait_until("levee to give etcd up", async || !levee.is_ready().await).await;
    members.iter().for_each(Etcd::thaw);
    story.survives("etcd is frozen").await;

    members[..2].iter().for_each(Etcd::kill);
    wait_until("the leader to go", async || members[2].metrics().await.sum("etcd_server_has_leader", &[]) == 0.0).await;
    members[..2].iter_mut().for_each(Etcd::respawn);
    story.survives("quorum is lost").await;
    levee.assert_no_error_logged();
}
