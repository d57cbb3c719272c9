//! Two etcds with the same identity, one of them behind levee.

use std::fmt::Debug;

use bytes::Bytes;
use lab::grpc::{Connection, Reply};
use lab::proto::{Field, Message};
use lab::{Etcd, Levee};

pub struct Twins {
    pub direct: Etcd,
    pub behind: Etcd,
    pub levee: Levee,
    /// To `direct` and to `levee`.
    pub connections: [Connection; 2],
}

impl Twins {
    pub async fn start(version: &str) -> Self {
        Self::with_config(version, "").await
    }

    pub async fn with_config(version: &str, config: &str) -> Self {
        // Member and cluster IDs derive from the advertised address, which a lone member never dials.
        // With it the same, replies can be compared byte for byte.
        let advertised = format!("http://127.0.0.1:{}", lab::free_port());
        let etcd = Etcd::builder().version(version).flags([
            format!("--initial-advertise-peer-urls={advertised}"),
            format!("--initial-cluster=m0={advertised}"),
            format!("--advertise-client-urls={advertised}"),
            "--bcrypt-cost=4".into(),
        ]);
        let (direct, behind) = tokio::join!(etcd.clone().start(), etcd.start());
        let levee = Levee::serve(crate::LEVEE, &behind.url()).config(config).audit_all().start().await;
        let connections = [Connection::open(&direct.url()).await, Connection::open(&levee.url()).await];
        Self { direct, behind, levee, connections }
    }

    /// Plays `story` on both sides, and gives what it saw, which must be the same.
    pub async fn play<T: PartialEq + Debug>(&self, what: &str, story: impl AsyncFn(&Connection) -> T) -> T {
        let on = async |side: usize| {
            let seen = tokio::time::timeout(lab::PATIENCE * 9 / 10, story(&self.connections[side])).await;
            seen.unwrap_or_else(|_| panic!("{what}: no end {}", ["directly", "through levee"][side]))
        };
        let (direct, proxied) = tokio::join!(on(0), on(1));
        assert_same(what, &direct, &proxied);
        proxied
    }

    pub async fn same(&self, method: &str, request: &Message) -> Reply {
        self.same_with(method, &[], request.framed()).await
    }

    pub async fn same_with(&self, method: &str, headers: &[(&str, &str)], body: Bytes) -> Reply {
        let what = format!("{method} {headers:?} {:?}", body.slice(..body.len().min(200)));
        self.play(&what, async |side| side.call_with(method, headers, body.clone()).await).await
    }

    /// For a reply whose fields with these numbers depend on the clock or on chance.
    pub async fn same_but(&self, numbers: &[u64], method: &str, request: &Message) -> Reply {
        self.play(method, async |side| without(numbers, side.call(method, request).await)).await
    }
}

#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(what: &str, direct: &T, proxied: &T) {
    let show = |side: &T| format!("{side:?}");
    assert!(direct == proxied, "{what}\n direct: {:.1500}\nproxied: {:.1500}", show(direct), show(proxied));
}

pub fn without(numbers: &[u64], mut reply: Reply) -> Reply {
    for message in &mut reply.messages {
        let kept = message.fields().into_iter().filter(|(number, _)| !numbers.contains(number));
        *message = kept.fold(Message::new(), |message, (number, field)| match field {
            Field::Int(value) => message.int(number, value),
            Field::Bytes(value) => message.bytes(number, value),
        });
    }
    reply
}
