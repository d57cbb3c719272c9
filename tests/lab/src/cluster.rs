//! Several etcd members whose Raft traffic goes through relays, so that one can be cut off or replaced.

use futures_util::future::join_all;

use crate::grpc::Connection;
use crate::proto::Message;
use crate::{Block, Etcd, EtcdBuilder, Relay, free_port, wait_for, wait_until};

pub struct Cluster {
    pub members: Vec<Etcd>,
    pub ids: Vec<u64>,
    builder: EtcdBuilder,
    /// The port on which each member listens for its peers, and the relay that they dial instead.
    peers: Vec<(u16, Relay)>,
}

impl Cluster {
    /// One member for each of `versions`.
    pub async fn start(builder: EtcdBuilder, versions: &[&str]) -> Self {
        let peers =
            join_all(versions.iter().map(|_| free_port()).map(async |port| (port, Relay::to(port).await))).await;
        let mut cluster = Self { members: Vec::new(), ids: Vec::new(), builder, peers };
        let spawn = |(index, version): (usize, &&str)| cluster.spawn(index, cluster.builder.clone().version(version));
        cluster.members = versions.iter().enumerate().map(spawn).collect();
        join_all(cluster.members.iter().map(Etcd::healthy)).await;
        cluster.ids = join_all(cluster.members.iter().map(async |member| status(member).await.get(1).get_int(2))).await;
        cluster
    }

    pub fn urls(&self) -> String {
        Etcd::urls(&self.members)
    }

    pub async fn leader(&self) -> usize {
        wait_for("a leader", async || {
            let leader = status(&self.members[0]).await.get_int(4);
            self.ids.iter().position(|id| *id == leader)
        })
        .await
    }

    /// Cuts a member off from its peers. It still answers clients.
    pub fn isolate(&self, member: usize) {
        for (index, (_, relay)) in self.peers.iter().enumerate() {
            relay.block(if index == member { Block::Everything } else { Block::Member(self.ids[member]) });
        }
    }

    pub fn heal(&self) {
        self.peers.iter().for_each(|(_, relay)| relay.block(Block::Nothing));
    }

    /// Stops and removes a member, and starts a learner with no data on its addresses.
    pub async fn replace_with_learner(&mut self, member: usize, version: &str) {
        self.members[member].stop().await;
        self.change_members(member, "MemberRemove", Message::new().int(1, self.ids[member])).await;
        let learner = Message::new().bytes(1, self.peers[member].1.url()).int(2, 1);
        self.change_members(member, "MemberAdd", learner).await;
        let builder = self.builder.clone().version(version).port(self.members[member].port);
        self.members[member] = self.spawn(member, builder.flags(["--initial-cluster-state=existing"]));
        self.ids[member] = status(&self.members[member]).await.get(1).get_int(2);
    }

    pub async fn promote(&self, member: usize) {
        self.change_members(member, "MemberPromote", Message::new().int(1, self.ids[member])).await;
        self.members[member].healthy().await;
    }

    /// etcd refuses a change until all members have been connected for some seconds, and may time out on one that it made.
    async fn change_members(&self, member: usize, method: &str, request: Message) {
        let others = self.members.iter().enumerate().filter(|(index, _)| *index != member);
        // Every member must know of the change before a new one asks it for the list.
        for (_, other) in others {
            wait_until(method, async || {
                let Ok(other) = Connection::try_open(&other.url()).await else { return false };
                let reply = other.call(&format!("Cluster/{method}"), &request).await;
                let done = ["member not found", "already exist", "only promote a learner member"];
                let in_sync = !reply.error().contains("in sync");
                reply.is_ok() || in_sync && done.iter().any(|sign| reply.error().contains(sign))
            })
            .await;
        }
    }

    fn spawn(&self, member: usize, builder: EtcdBuilder) -> Etcd {
        let all: Vec<_> =
            self.peers.iter().enumerate().map(|(index, peer)| format!("m{index}={}", peer.1.url())).collect();
        let (port, relay) = &self.peers[member];
        let membership = vec![
            format!("--name=m{member}"),
            format!("--initial-advertise-peer-urls={}", relay.url()),
            format!("--initial-cluster={}", all.join(",")),
        ];
        builder.spawn(&format!("http://127.0.0.1:{port}"), membership)
    }
}

async fn status(member: &Etcd) -> Message {
    wait_for("a member's Status", async || {
        member.process.assert_running();
        let reply = Connection::try_open(&member.url()).await.ok()?.call("Maintenance/Status", &Message::new()).await;
        reply.is_ok().then(|| reply.ok())
    })
    .await
}
