//! Seeded random sequences of operations. `LEVEE_TEST_SEED` tries another seed.

use fastrand::Rng;
use lab::grpc::Connection;
use lab::proto::{Message, key, prefix, put, swap, watch};

use crate::twins::Twins;

crate::on_each_etcd!(by_default, with_the_shield_and_a_rule_that_is_never_reached);

const KEYS: [&str; 6] = [
    "/registry/configmaps/default/a",
    "/registry/configmaps/default/b",
    "/registry/leases/kube-system/c",
    "/registry/ranges/serviceips",
    "/registry/example.io/widgets/d",
    "/not/kubernetes",
];
const STEPS: usize = 1000;

async fn by_default(version: &str) {
    play(&Twins::start(version).await, 1).await;
}

async fn with_the_shield_and_a_rule_that_is_never_reached(version: &str) {
    let config = "[shield]\nenabled = true\n[limits]\nmode = 'enforce'\n\
                  [[limits.rule]]\nname = 'all'\nwrites_per_second = 100000";
    let twins = Twins::with_config(version, config).await;
    play(&twins, 2).await;
    assert!(twins.levee.metrics().await.sum("levee_shield_writes_total", &[]) > 0.0, "the shield took part");
}

async fn play(twins: &Twins, default_seed: u64) {
    let seed = std::env::var("LEVEE_TEST_SEED").map_or(default_seed, |seed| seed.parse().expect("a number"));
    let mut dice = Dice { rng: Rng::with_seed(seed), revision: 1, written: [0; KEYS.len()] };
    let (mut won, mut failed) = (0, 0);
    for _ in 0..STEPS {
        let index = dice.rng.usize(..KEYS.len());
        let (method, request) = dice.call(index);
        let reply = twins.same(method, &request).await;
        let Some(message) = reply.messages.first() else {
            failed += 1;
            continue;
        };
        if message.revision() > dice.revision {
            (dice.revision, dice.written[index]) = (message.revision(), message.revision());
            won += 1;
        }
    }
    assert!(won > STEPS / 5 && failed > STEPS / 50, "{won} writes and {failed} errors");

    let last = twins.same("KV/Put", &put("/last", "")).await.ok().revision();
    let history = async |side: &Connection| {
        let mut stream = side.stream("Watch/Watch", &[]).await;
        stream.send(&watch("/", last - 20));
        let mut events = Vec::new();
        while events.last().is_none_or(|event: &Message| event.get(2).get_int(3) < last) {
            events.extend(stream.next().await.expect("an open watch").get_all(11));
        }
        events
    };
    assert!(twins.play("the last revisions", history).await.len() > 20);
}

struct Dice {
    rng: Rng,
    revision: u64,
    /// A guess at each key's revision, good enough that many swaps win.
    written: [u64; KEYS.len()],
}

impl Dice {
    fn call(&mut self, index: usize) -> (&'static str, Message) {
        let (name, m) = (KEYS[index], Message::new());
        match self.rng.u8(..20) {
            0..=4 => ("KV/Txn", swap(name, self.value(), self.written[index])),
            5..=6 => ("KV/Txn", swap(name, self.value(), self.some_revision())),
            7..=9 => ("KV/Txn", self.txn(3)),
            10..=12 => ("KV/Put", self.put(name)),
            13..=15 => ("KV/Range", self.range(name).int(4, self.some_revision())),
            16 => ("KV/DeleteRange", self.span(name).int(3, self.rng.u64(..2))),
            17 => ("Lease/LeaseGrant", m.int(1, 600).int(2, self.rng.u64(1..3))),
            18 => ("Lease/LeaseRevoke", m.int(1, self.rng.u64(1..3))),
            _ => ("KV/Compact", m.int(1, self.revision.saturating_sub(self.rng.u64(25..60))).int(2, 1)),
        }
    }

    fn txn(&mut self, depth: u8) -> Message {
        let mut txn = Message::new();
        for _ in 0..self.rng.u8(..3) {
            let (result, target, name) = (self.rng.u64(..4), self.rng.u64(..3), self.name());
            txn = txn.bytes(
                1,
                Message::new().int(1, result).int(2, target).bytes(3, name).int(4 + target, self.some_revision()),
            );
        }
        for _ in 0..self.rng.u8(..5) {
            let name = self.name();
            let (kind, request) = match self.rng.u8(..6) {
                0 if depth > 0 => (4, self.txn(depth - 1)),
                0..=2 => (2, self.put(name)),
                3 => (3, self.span(name)),
                _ => (1, self.range(name)),
            };
            txn = txn.bytes(self.rng.u64(2..4), Message::new().bytes(kind, request));
        }
        txn
    }

    fn put(&mut self, name: &str) -> Message {
        let lease = self.rng.u64(..12).saturating_sub(9);
        put(name, self.value()).int(3, lease).int(4, self.rng.u64(..2))
    }

    fn range(&mut self, name: &str) -> Message {
        self.span(name).int(3, self.rng.u64(..4)).int(self.rng.u64(7..10), self.rng.u64(..2))
    }

    fn span(&mut self, name: &str) -> Message {
        if self.rng.u8(..4) == 0 { prefix(&name[..self.rng.usize(1..name.len())]) } else { key(name) }
    }

    fn name(&mut self) -> &'static str {
        KEYS[self.rng.usize(..KEYS.len())]
    }

    fn some_revision(&mut self) -> u64 {
        if self.rng.bool() { 0 } else { (self.revision + 3).saturating_sub(self.rng.u64(..40)) }
    }

    /// Noise that starts as the values that levee decodes do.
    fn value(&mut self) -> Vec<u8> {
        let mut value = self.rng.choice([&b"k8s\0"[..], b"{", b"k8s:enc:aescbc:v1:", b""]).unwrap().to_vec();
        let length = self.rng.choice([0, 10, 100, 1000, 20_000]).unwrap();
        value.extend((0..length).map(|_| self.rng.u8(..)));
        value
    }
}
