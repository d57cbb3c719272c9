use proptest::prelude::*;

use super::examples::*;
use super::*;

#[test]
fn the_compare_tells_a_create_from_an_update_and_a_put() {
    let seen = |call: Call| (call.writes[0].operation, call.writes[0].expected_revision, call.is_plain_swap);
    assert_eq!(seen(swap("k", b"v", 0)), (Operation::Create, Some(0), false));
    assert_eq!(seen(swap("k", b"v", 7)), (Operation::Update, Some(7), true));
    assert_eq!(seen(always(vec![put("k", b"v")])), (Operation::Put, None, false));

    let parse = |compare, success, failure| Call::parse(Method::Txn, txn(vec![compare], success, failure)).unwrap();
    assert_eq!(seen(parse(compare("k", 7), vec![delete("k")], vec![get("k")])), (Operation::Delete, Some(7), false));
    assert_eq!(seen(parse(compare("lock", 7), vec![put("k", b"")], vec![get("k")])), (Operation::Put, None, false));
    assert_eq!(seen(parse(compare("k", 0), vec![], vec![put("k", b"")])), (Operation::Update, None, false));
    let by_version = Compare { key: "k".into(), operand: Some(Operand::Version(3)), ..Default::default() };
    assert_eq!(seen(parse(by_version, vec![put("k", b"")], vec![get("k")])), (Operation::Update, None, false));
}

#[test]
fn a_lease_or_a_serializable_read_is_no_plain_swap() {
    let leased = Request::Put(PutRequest { key: "k".into(), lease: 9, ..Default::default() });
    let stale = Request::Range(RangeRequest { key: "k".into(), serializable: true, ..Default::default() });
    for (success, failure) in [(leased, get("k")), (put("k", b""), stale), (put("k", b""), get("other"))] {
        let call = Call::parse(Method::Txn, txn(vec![compare("k", 7)], vec![success], vec![failure])).unwrap();
        assert!(!call.is_plain_swap);
    }
}

#[test]
fn the_read_only_form_keeps_the_compare_and_the_failure_branch() {
    assert_eq!(swap("k", b"big", 7).read_only(), grpc::frame(&txn(vec![compare("k", 7)], vec![], vec![get("k")])));
}

#[test]
fn the_reply_decides_each_branch_of_a_nested_txn() {
    let inner = Request::Txn(txn(vec![compare("b", 2)], vec![put("b", b"")], vec![put("c", b"")]));
    let message = txn(vec![compare("a", 1)], vec![put("a", b""), inner], vec![put("d", b"")]);
    let call = Call::parse(Method::Txn, message).unwrap();
    let done = Answer::default();
    let inner = Answer { answers: vec![done.clone()], ..done.clone() };
    let reply = Answer { succeeded: true, answers: vec![done.clone(), inner], ..done.clone() };
    let op_results: Vec<_> = call.writes.iter().map(|write| call.op_result(write.position, &reply)).collect();
    assert_eq!(op_results, [OpResult::Ran(&done), OpResult::Lost, OpResult::Ran(&done), OpResult::NotNeeded]);
}

#[test]
fn depth_and_size_are_bounded() {
    let nest = |depth| {
        (0..depth)
            .fold(txn(vec![], vec![put("k", b"")], vec![]), |inner, _| txn(vec![], vec![Request::Txn(inner)], vec![]))
    };
    assert_eq!(Call::parse(Method::Txn, nest(MAX_DEPTH)).unwrap().writes.len(), 1);
    assert_eq!(Call::parse(Method::Txn, nest(MAX_DEPTH + 1)).unwrap_err(), Error::TooComplex);
    assert_eq!(Call::parse(Method::Txn, b"\x12\x00".repeat(MAX_PARTS + 1).into()).unwrap_err(), Error::TooComplex);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_swap_is_read_back_and_a_cut_one_is_never_a_plain_swap(key in ".{1,20}", value: Vec<u8>, revision in 1..i64::MAX, cut: prop::sample::Index) {
        let call = swap(&key, &value, revision);
        prop_assert_eq!(&call.writes[0].key, key.as_bytes());
        prop_assert_eq!(call.writes[0].value.as_deref(), Some(value.as_slice()));
        prop_assert_eq!(call.writes[0].expected_revision, Some(revision));
        let cut = Call::parse(Method::Txn, call.message.slice(..cut.index(call.message.len())));
        prop_assert!(!cut.is_ok_and(|call| call.is_plain_swap));
    }
}
