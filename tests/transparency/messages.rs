//! Requests that are unusual: unknown, malformed, compressed, or large.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use lab::grpc::Connection;
use lab::proto::{Message, key, prefix, put, swap};
use lab::{Etcd, Levee};

use crate::twins::Twins;

crate::on_each_etcd!(odd_requests_get_the_same_answers, size_limits_are_etcds_own);

const GZIP: &[(&str, &str)] = &[("grpc-encoding", "gzip")];

fn gzipped(message: &Message) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&message.0).unwrap();
    let mut framed = Message(encoder.finish().unwrap()).framed().to_vec();
    framed[0] = 1;
    framed.into()
}

async fn odd_requests_get_the_same_answers(version: &str) {
    let twins = Twins::start(version).await;
    for method in ["KV/RangeStream", "Future/Method", "/no.such.Service/Call", "/nothing", "KV/Put?query", "KV/put"] {
        assert!(!twins.same(method, &put("a", "1")).await.is_ok(), "{method}");
    }

    // Unknown fields of each wire type, and a singular field given twice, where the last one counts.
    let unknown =
        Message::new().int(99, 1).bytes(98, "new").raw(b"\xa1\x0612345678\xad\x061234\xb3\x06\x08\x01\xb4\x06");
    twins.same("KV/Put", &put("a", "1").raw(&unknown)).await.ok();
    twins.same("KV/Txn", &unknown.clone().raw(swap("b", "1", 0))).await.ok();
    twins.same("KV/Range", &key("a").raw(&unknown)).await.ok();
    twins.same("KV/Put", &put("decoy", "1").bytes(1, "last")).await.ok();

    let whole = put("c", "1").framed();
    let nested = (0..120).fold(swap("deep", "1", 0), |txn, _| Message::new().bytes(2, Message::new().bytes(4, txn)));
    for method in ["KV/Put", "KV/Txn", "KV/Range", "KV/DeleteRange"] {
        for body in [
            Bytes::new(),
            whole.slice(..3),
            whole.slice(..whole.len() - 1),
            Message::new().framed(),
            Message::new().raw(b"\x0a\x7fshort").framed(),
            Message::new().raw([0xff; 20]).framed(),
            Message::new().int(1, 5).framed(),
            [&[2], &whole[1..]].concat().into(),
            gzipped(&put("no encoding named", "")),
        ] {
            twins.same_with(method, &[], body).await;
        }
    }
    twins.same("KV/Txn", &nested).await.ok();

    for headers in [
        &[("content-type", "application/grpc+proto")][..],
        &[("grpc-timeout", "30S"), ("hasleader", "true"), ("client-api-version", "3.5")],
        &[("trace-bin", "AAEC"), ("twice", "1"), ("twice", "2"), ("long", &"x".repeat(20_000))],
        &[("grpc-encoding", "identity"), ("grpc-accept-encoding", "gzip")],
    ] {
        twins.same_with("KV/Put", headers, whole.clone()).await.ok();
    }
    twins.same_with("KV/Put", &[("grpc-timeout", "soon")], whole.clone()).await;
    twins.same_with("KV/Put", &[("grpc-encoding", "zstd")], gzipped(&put("z", ""))).await;
    for (method, request) in [("KV/Put", put("z", "1")), ("KV/Txn", swap("y", "1", 0)), ("KV/Range", key("z"))] {
        twins.same_with(method, GZIP, gzipped(&request)).await;
        twins.same_with(method, GZIP, request.framed()).await;
    }
    twins.same_with("KV/Put", GZIP, [&[1], &whole[1..]].concat().into()).await;
    twins.same_with("KV/Put", GZIP, gzipped(&put("inflates", vec![0; 40 << 20]))).await;

    twins.same("KV/Range", &key([0]).bytes(2, [0])).await.ok();
    assert!(twins.levee.stop().await.success());
    assert_eq!((twins.levee.audited_writes("last").len(), twins.levee.audited_writes("decoy").len()), (1, 0));
    twins.levee.assert_no_error_logged();
}

async fn size_limits_are_etcds_own(version: &str) {
    const REQUEST_LIMIT: usize = 1536 << 10;
    const GRPC_LIMIT: usize = REQUEST_LIMIT + (512 << 10);
    let twins = Twins::start(version).await;
    let put_sized = async |size: usize| {
        let request = put(format!("big/{size:08}"), vec![1; size - 18]);
        assert_eq!(request.0.len(), size);
        twins.same("KV/Put", &request).await.code().unwrap()
    };
    // etcd counts a few bytes of its own towards the limit, so its exact edge is searched for.
    let (mut accepted, mut refused) = (REQUEST_LIMIT - 64, REQUEST_LIMIT);
    assert_eq!((put_sized(accepted).await, put_sized(refused).await), (0, 3));
    while refused - accepted > 1 {
        let middle = (accepted + refused) / 2;
        *if put_sized(middle).await == 0 { &mut accepted } else { &mut refused } = middle;
    }
    assert_eq!((put_sized(GRPC_LIMIT).await, put_sized(GRPC_LIMIT + 1).await), (3, 8));
    assert_eq!(twins.same("KV/Put", &put("huge", vec![1; 40 << 20])).await.code(), Some(8));
    let claimed = twins.same_with("KV/Txn", &[], Bytes::from_static(b"\0\xff\xff\xff\xffshort")).await;
    assert_eq!(claimed.code(), Some(8));

    for more in 1..4 {
        put_sized(REQUEST_LIMIT - 64 - more).await;
    }
    assert!(twins.same("KV/Range", &prefix("big/")).await.ok().0.len() > 4 << 20, "above gRPC's default limit");
}

#[tokio::test]
async fn a_compressed_write_is_limited_and_audited_like_any_other() {
    const KEY: &str = "/registry/configmaps/default/zipped";
    let rule = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'slow'\nresource = 'configmaps'\n\
                writes_per_second = 0.001\nburst = 1\nmax_delay = '0s'";
    let etcd = Etcd::start().await;
    let levee = Levee::serve(crate::LEVEE, &etcd.url()).config(rule).audit_all().start().await;
    let side = Connection::open(&levee.url()).await;
    let write = async |revision| side.call_with("KV/Txn", GZIP, gzipped(&swap(KEY, [b'x'; 5000], revision))).await;

    assert_eq!(write(404).await.compressed, 1, "the reply to a lost swap is compressed too");
    assert!(write(0).await.is_ok());
    assert!(write(2).await.error().contains("slow"));
    assert_eq!(etcd.revision().await, 2);

    levee.stop().await;
    let writes = levee.audited_writes(KEY);
    let outcomes: Vec<_> = writes.iter().map(|write| write["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["conflict", "committed", "refused"]);
    assert_eq!((writes[1]["value_bytes"].as_u64(), writes[1]["revision"].as_u64()), (Some(5000), Some(2)));
}

/// Every spelling of a write that etcd accepts must meet the rules.
#[tokio::test]
async fn no_spelling_of_a_write_gets_past_a_rule() {
    let rule = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'slow'\nkey = 'k'\n\
                writes_per_second = 0.001\nburst = 1\nmax_delay = '0s'";
    let etcd = Etcd::start().await;
    let levee = Levee::serve(crate::LEVEE, &etcd.url()).config(rule).start().await;
    let (direct, side) = (Connection::open(&etcd.url()).await, Connection::open(&levee.url()).await);
    side.call("KV/Put", &put("k", "uses the burst")).await.ok();

    let (m, write) = (Message::new, put("k", "1"));
    let txn = |op: Message| m().bytes(2, op);
    let nested = |depth| (0..depth).fold(txn(m().bytes(2, &write)), |inner, _| txn(m().bytes(4, inner)));
    let two_members = {
        let (first, second) = (gzipped(&put("decoy", "1")), gzipped(&key("k")));
        let mut framed = Message([&first[5..], &second[5..]].concat()).framed().to_vec();
        framed[0] = 1;
        framed.into()
    };
    let spellings = [
        ("a subtype", "KV/Put", &[("content-type", "application/grpc+proto")][..], write.framed()),
        ("a repeated key", "KV/Put", &[], put("decoy", "1").bytes(1, "k").framed()),
        ("an unknown group", "KV/Put", &[], m().raw(b"\xb3\x06\x08\x01\xb4\x06").raw(&write).framed()),
        ("a repeated operation", "KV/Txn", &[], txn(m().bytes(1, key("a")).bytes(2, &write)).framed()),
        ("the failure branch", "KV/Txn", &[], swap("a", "", 404).bytes(3, m().bytes(2, &write)).framed()),
        ("some nesting", "KV/Txn", &[], nested(5).framed()),
        ("the deepest nesting", "KV/Txn", &[], nested(127).framed()),
        ("gzip", "KV/Put", GZIP, gzipped(&write)),
        ("gzip in two members", "KV/Put", GZIP, two_members),
        ("the largest value", "KV/Put", GZIP, gzipped(&put("k", vec![0; 1535 << 10]))),
    ];
    let mut passed = Vec::new();
    for (what, method, headers, body) in spellings {
        let version = async || direct.call("KV/Range", &key("k")).await.ok().get(2).get_int(4);
        let before = version().await;
        direct.call_with(method, headers, body.clone()).await;
        assert_eq!(version().await, before + 1, "etcd takes {what} as a write");
        side.call_with(method, headers, body).await;
        if version().await != before + 1 {
            passed.push(what);
        }
    }
    assert_eq!(passed, [""; 0]);
}
