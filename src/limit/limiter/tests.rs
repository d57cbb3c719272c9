use super::*;
use crate::config::limits::LimitSettings;
use crate::kube::key::KeyMap;
use crate::limit::LimitRequest;
use crate::wire::call::examples::*;

const KEY: &str = "/registry/configmaps/a/hot";
const TEN: &str = "writes_per_second = 10\nburst = 1";

/// A limiter on a clock of the test's own.
struct Bench {
    limiter: Limiter,
    now: Instant,
    quota_share: Option<f64>,
    only_allocates: bool,
    timeout: Duration,
    previous: Vec<Option<(i64, Bytes)>>,
}

fn rules(text: &str, previous: Option<&Rules>) -> Arc<Rules> {
    let limits: LimitSettings = toml::from_str(&format!("mode = 'enforce'\n[[rule]]\nname = 'r'\n{text}")).unwrap();
    Arc::new(Rules::new(&limits, &[], previous, &KeyMap::default()))
}

fn write(key: &str) -> Call {
    always(vec![put(key, b"v")])
}

fn ticket(decided: Decided) -> Ticket {
    let LimitVerdict::Pass(ticket) = decided.verdict else { panic!("refused") };
    ticket
}

impl Bench {
    fn new(rule: &str) -> Self {
        let (limiter, now) = (Limiter::new(rules(rule, None)), Instant::now());
        Self { limiter, now, quota_share: None, only_allocates: true, timeout: Duration::MAX, previous: Vec::new() }
    }

    fn arrive(&mut self, call: &Call) -> Result<Decided, WaiterId> {
        let rules = self.limiter.rules.clone();
        let Self { quota_share, only_allocates, .. } = *self;
        let request = LimitRequest { call, previous: &self.previous, quota_share, only_allocates: &|_| only_allocates };
        let (mut claims, _) = rules.claims(&KeyMap::default(), &request);
        if let Some(short) = self.limiter.first_short(&claims, self.now) {
            claims[short].parties = Some(Parties::of(&claims[short].bucket, &call.writes[0], None));
        }
        self.limiter.arrive(claims, &rules, call, self.timeout, self.now)
    }

    fn wait(&mut self, id: WaiterId) -> Decided {
        loop {
            match self.limiter.poll(id, self.now) {
                Ok(decided) => return decided,
                Err(due) => self.now = due + Duration::from_nanos(1),
            }
        }
    }

    /// Sends one write and waits for it: whether it passed, and after how many milliseconds.
    fn send(&mut self, call: &Call) -> (bool, u64) {
        let started = self.now;
        let decided = self.arrive(call).unwrap_or_else(|id| self.wait(id));
        let passed = matches!(decided.verdict, LimitVerdict::Pass(_));
        if passed {
            self.end(ticket(decided), &vec![Some(Outcome::Committed); call.writes.len()]);
        }
        (passed, ((self.now - started).as_secs_f64() * 1000.0).round() as u64)
    }

    fn second_of(&mut self, call: &Call) -> (bool, u64) {
        assert_eq!(self.send(call), (true, 0));
        self.send(call)
    }

    fn end(&mut self, ticket: Ticket, outcomes: &[Option<Outcome>]) {
        self.limiter.settle(ticket, outcomes, true, None, self.now);
    }

    fn is_decided(&mut self, id: WaiterId) -> bool {
        self.limiter.poll(id, self.now).is_ok()
    }
}

#[test]
fn a_loop_gets_its_burst_and_then_its_rate_for_an_hour() {
    let mut bench = Bench::new("writes_per_second = 10");
    let end = bench.now + Duration::from_secs(3600);
    let commits =
        std::iter::from_fn(|| (bench.now < end).then(|| bench.send(&write(KEY)))).filter(|sent| sent.0).count();
    assert!((36_009..=36_011).contains(&commits), "{commits}");
}

#[test]
fn a_write_is_held_up_to_max_delay_and_never_past_its_deadline() {
    assert_eq!(Bench::new(TEN).second_of(&write(KEY)), (true, 100));
    assert_eq!(Bench::new("writes_per_second = 0.1").second_of(&write(KEY)), (false, 1000));
    assert_eq!(Bench::new(&format!("{TEN}\nmax_delay = '0s'")).second_of(&write(KEY)), (false, 0));
    assert_eq!(Bench { timeout: Duration::from_millis(30), ..Bench::new(TEN) }.second_of(&write(KEY)), (false, 30));
}

#[test]
fn budgets_are_per_key_namespace_or_resource() {
    for (per, shares, does_not) in [
        ("key", KEY, "/registry/configmaps/a/other"),
        ("namespace", "/registry/secrets/a/x", "/registry/configmaps/b/hot"),
        ("resource", "/registry/configmaps/b/x", "/registry/secrets/a/hot"),
    ] {
        let mut bench = Bench::new(&format!("{TEN}\nper = '{per}'"));
        assert_eq!([KEY, does_not, shares].map(|key| bench.send(&write(key))), [(true, 0), (true, 0), (true, 100)]);
    }
}

#[test]
fn a_rule_can_be_narrowed_to_operations_and_to_a_full_etcd() {
    let mut creates = Bench::new(&format!("{TEN}\noperations = ['create']"));
    assert_eq!(creates.second_of(&swap(KEY, b"", 5)), (true, 0));
    assert_eq!(creates.second_of(&swap(KEY, b"", 0)), (true, 100));
    for (quota_share, delay) in [(None, 0), (Some(0.7), 0), (Some(0.9), 100)] {
        let mut bench = Bench { quota_share, ..Bench::new(&format!("{TEN}\nabove_quota = 0.8")) };
        assert_eq!(bench.second_of(&write(KEY)), (true, delay));
    }
}

#[test]
fn waiters_are_capped_per_bucket_in_all_and_in_bytes() {
    let held = |keys: usize, value_bytes: usize| {
        let mut bench = Bench::new(TEN);
        let mut arrive =
            |n: usize| bench.arrive(&always(vec![put(&format!("{KEY}{}", n % keys), &vec![0; value_bytes])]));
        (0..100).filter(|n| arrive(*n).is_err()).count()
    };
    assert_eq!((held(1, 10), held(10, 10), held(10, 2_000_000)), (8, 32, 4));
}

#[test]
fn a_lost_race_hands_on_its_token_and_an_unknown_outcome_keeps_it() {
    for (outcome, handed_on) in [(Outcome::Conflict, true), (Outcome::Unknown, false), (Outcome::Failed, false)] {
        let mut bench = Bench::new(TEN);
        let first = ticket(bench.arrive(&swap(KEY, b"", 5)).unwrap());
        let second = bench.arrive(&swap(KEY, b"", 6)).unwrap_err();
        bench.end(first, &[Some(outcome)]);
        assert_eq!((bench.limiter.must_wake, bench.is_decided(second)), (handed_on, handed_on), "{outcome:?}");
    }
}

#[test]
fn a_commit_frees_the_swaps_that_it_dooms() {
    let mut bench = Bench::new(TEN);
    let winner = ticket(bench.arrive(&swap(KEY, b"", 5)).unwrap());
    let [fresh, stale] = [6, 5].map(|revision| bench.arrive(&swap(KEY, b"", revision)).unwrap_err());
    bench.limiter.settle(winner, &[Some(Outcome::Committed)], true, Some((KEY.as_bytes(), 6)), bench.now);
    assert!(!bench.is_decided(fresh));
    let stale = ticket(bench.limiter.poll(stale, bench.now).unwrap());
    bench.end(stale, &[Some(Outcome::Conflict)]);
    assert!(!bench.is_decided(fresh), "it had no token to hand on");
}

#[test]
fn a_byte_budget_counts_a_lost_race_unless_it_was_kept_out_of_raft() {
    for (reached_raft, delay) in [(true, 200), (false, 0)] {
        let mut bench = Bench::new("bytes_per_second = 1000");
        let call = swap(KEY, &vec![0; 600 - KEY.len()], 5);
        let first = ticket(bench.arrive(&call).unwrap());
        bench.limiter.settle(first, &[Some(Outcome::Conflict)], reached_raft, None, bench.now);
        assert_eq!(bench.send(&call), (true, delay));
    }
}

#[test]
fn a_value_larger_than_the_burst_is_paced() {
    let mut bench = Bench::new("bytes_per_second = 1000");
    let (call, end) = (always(vec![put(KEY, &vec![0; 5000 - KEY.len()])]), bench.now + Duration::from_secs(100));
    assert_eq!(std::iter::from_fn(|| (bench.now < end).then(|| bench.send(&call))).filter(|sent| sent.0).count(), 21);
}

#[test]
fn a_txn_passes_or_is_refused_whole() {
    let mut bench = Bench::new("writes_per_second = 0.1\nmax_delay = '0s'");
    let cold = "/registry/configmaps/a/cold";
    bench.send(&write(KEY));
    assert_eq!(bench.send(&always(vec![put(cold, b""), put(KEY, b"")])), (false, 0));
    assert_eq!(bench.send(&write(cold)), (true, 0), "the refused Txn spent nothing");
    assert_eq!(bench.send(&always(vec![put(KEY, b""), put("/registry/leases/a/b", b"")])), (true, 0));
}

#[test]
fn a_catch_all_rule_spares_every_protected_write() {
    let mut bench = Bench::new("writes_per_second = 0.1");
    let under_registry = "leases/a/b leasecandidates/a/b masterleases/10.0.0.1 peerserverleases/a health minions/n \
        ranges/serviceips ipaddresses/10.0.0.1 servicecidrs/a resourcequotas/a/b flowschemas/a \
        prioritylevelconfigurations/a services/endpoints/default/kubernetes endpointslices/default/kubernetes";
    let others = ["compact_rev_key", "/openshift.io/rangeallocations/scc-uid", "/unknown/leases/a/b"].map(String::from);
    for key in under_registry.split_whitespace().map(|path| format!("/registry/{path}")).chain(others) {
        assert_eq!(bench.second_of(&write(&key)), (true, 0), "{key}");
    }
    let lock = br#"{"metadata":{"annotations":{"control-plane.alpha.kubernetes.io/leader":"x"}}}"#;
    assert_eq!(bench.second_of(&always(vec![put(KEY, lock)])), (true, 0));
    assert_eq!(bench.second_of(&always(vec![delete(KEY)])), (true, 0));
    assert_eq!(bench.second_of(&write(KEY)), (false, 1000));
    let deleting = always(vec![put(KEY, br#"{"metadata":{"deletionTimestamp":"2026"}}"#)]);
    assert_eq!(bench.second_of(&deleting), (false, 1000), "a budget of its own, but a budget");
}

#[test]
fn some_keys_are_never_refused_even_by_a_rule_that_opts_in() {
    for (key, expected) in [
        ("/registry/leases/a/b", (false, 1000)),
        ("/registry/masterleases/10.0.0.1", (true, 1000)),
        ("/registry/ipaddresses/10.0.0.1", (true, 1000)),
        ("compact_rev_key", (true, 1000)),
        ("/registry/ranges/serviceips", (true, 50)),
    ] {
        let mut bench = Bench::new(&format!("writes_per_second = 0.1\nkey = '{key}'\ninclude_protected = true"));
        assert_eq!(bench.second_of(&write(key)), expected, "{key}");
    }
    let ranges = "writes_per_second = 0.1\nresource = 'ranges'\ninclude_protected = true";
    let release = write("/registry/ranges/serviceips");
    assert_eq!(Bench { only_allocates: false, ..Bench::new(ranges) }.second_of(&release), (true, 0));
}

#[test]
fn observing_holds_nothing_and_reports_what_enforcing_does() {
    let decisions = |mode| {
        let mut bench = Bench::new(&format!("{TEN}\nmode = '{mode}'"));
        let arrivals: Vec<_> = (0..12).map(|_| bench.arrive(&write(KEY))).collect();
        assert_eq!(arrivals.iter().all(Result::is_ok), mode == "observe");
        let decided = arrivals.into_iter().map(|arrival| arrival.unwrap_or_else(|id| bench.wait(id)));
        let seen = |limited: &Limited| (limited.decision, (limited.delay.as_secs_f64() * 10.0).round());
        decided.map(|decided| decided.decisions.first().map(|first| seen(&first.limited))).collect::<Vec<_>>()
    };
    assert_eq!(decisions("observe"), decisions("enforce"));
    assert_eq!(decisions("observe")[8..10], [Some((Decision::Delayed, 8.0)), Some((Decision::Refused, 0.0))]);
}

#[test]
fn a_reload_keeps_an_unchanged_budget_and_observing_frees_the_held() {
    let mut bench = Bench::new(TEN);
    bench.send(&write(KEY));
    let held = bench.arrive(&write(KEY)).unwrap_err();
    bench.limiter.set_rules(rules(TEN, Some(&bench.limiter.rules)), bench.now);
    assert!(!bench.is_decided(held));
    bench.limiter.set_rules(rules(&format!("{TEN}\nmode = 'observe'"), Some(&bench.limiter.rules)), bench.now);
    ticket(bench.limiter.poll(held, bench.now).unwrap());
}

#[test]
fn a_waiter_that_left_spends_nothing() {
    let mut bench = Bench::new(TEN);
    bench.send(&write(KEY));
    let left = bench.arrive(&write(KEY)).unwrap_err();
    assert_eq!(bench.limiter.abandon(left, bench.now).len(), 1);
    assert_eq!(bench.send(&write(KEY)), (true, 100));
}

#[test]
fn other_writers_leave_a_tenth_and_one_burst_of_debt() {
    let mut bench = Bench::new("writes_per_second = 10");
    let others_write = |bench: &mut Bench| {
        let request = LimitRequest { call: &write(KEY), previous: &[], quota_share: None, only_allocates: &|_| true };
        let claims = bench.limiter.rules.claims(&KeyMap::default(), &request).0;
        (0..1000).for_each(|_| bench.limiter.charge_other(&claims, bench.now));
    };
    let mut sent = Vec::new();
    for _ in 0..30 {
        others_write(&mut bench);
        sent.push(bench.send(&write(KEY)));
    }
    assert_eq!(sent[20..], [(true, 1000); 10]);
    bench.now += Duration::from_millis(4200);
    assert_eq!([(); 10].map(|()| bench.send(&write(KEY))), [(true, 0); 10]);
}

#[test]
fn a_flood_of_keys_does_not_free_a_hot_one() {
    let mut bench = Bench::new("writes_per_second = 0.01\nburst = 2\nmax_delay = '0s'");
    bench.second_of(&write(KEY));
    (0..30_000).for_each(|n| assert!(bench.send(&write(&format!("{KEY}{n}"))).0));
    assert_eq!(bench.send(&write(KEY)), (false, 0));
}

#[test]
fn huge_keys_have_budgets_of_their_own_and_push_none_out() {
    let mut bench = Bench::new("writes_per_second = 0.01\nmax_delay = '0s'");
    let writes: Vec<_> = (0..8).map(|n| write(&format!("{KEY}{}{n}", "x".repeat(1 << 20)))).collect();
    for passes in [true, false] {
        assert!(writes.iter().all(|write| bench.send(write).0 == passes));
    }
}

#[test]
fn the_claims_of_a_request_and_of_all_waiters_are_bounded() {
    let more = (1..1000).map(|n| format!("\n[[rule]]\nname = 'r{n}'\n{TEN}")).collect::<String>();
    let mut bench = Bench::new(&format!("{TEN}{more}"));
    Arc::get_mut(&mut bench.limiter.rules).unwrap().max_waiters_per_bucket = 32;
    let txn = always((0..128).map(|n| put(&format!("{KEY}{n}"), b"")).collect());
    assert_eq!(ticket(bench.arrive(&txn).unwrap()).0.len(), 1000, "not one for each rule and write");
    assert_eq!((0..12).filter(|_| bench.arrive(&txn).is_err()).count(), MAX_WAITING_CLAIMS.div_ceil(1000));
}

fn pod(name: &str, owner: &str) -> Call {
    let owners = serde_json::json!([{"kind": "ReplicaSet", "name": owner, "controller": true}]);
    let value = serde_json::json!({"metadata": {"ownerReferences": owners}}).to_string();
    always(vec![put(&format!("/registry/pods/a/{name}"), value.as_bytes())])
}

#[test]
fn a_rule_can_name_an_owner_or_give_each_a_budget() {
    for (rule, last) in [("owner = 'rs/flood'\nper = 'namespace'", 0), ("per = 'owner'", 100)] {
        let mut bench = Bench::new(&format!("{TEN}\n{rule}"));
        let pods = [pod("1", "flood"), pod("2", "flood"), pod("3", "web"), pod("4", "web")];
        assert_eq!(pods.map(|pod| bench.send(&pod).1), [0, 100, 0, last], "{rule}");
    }
}

#[test]
fn a_rule_with_fields_holds_only_current_writes_that_change_them() {
    for (old, new, expected_revision, delay) in [
        (r#"{"spec":{"replicas":1}}"#, r#"{"spec":{"replicas":2}}"#, 5, 100),
        (r#"{"spec":{"replicas":1}}"#, r#"{"spec":{"replicas":1,"paused":true}}"#, 5, 0),
        (r#"{"spec":{"replicas":1}}"#, r#"{"spec":{"replicas":2}}"#, 4, 0),
        ("k8s:enc:aescbc:v1:a", "k8s:enc:aescbc:v1:b", 5, 100),
    ] {
        let rule = format!("{TEN}\nfields = ['spec.replicas']");
        let mut bench = Bench { previous: vec![Some((5, old.into()))], ..Bench::new(&rule) };
        assert_eq!(bench.second_of(&swap(KEY, new.as_bytes(), expected_revision)), (true, delay), "{new}");
    }
}

#[test]
fn whoever_has_used_least_goes_first_and_is_not_the_one_refused() {
    let hot_key: fn(usize) -> Call = |_| write(KEY);
    for busy in [hot_key, |n| pod(&n.to_string(), "flood")] {
        let mut bench = Bench::new(&format!("{TEN}\nper = 'namespace'"));
        let waiting: Vec<_> = (0..20).filter_map(|n| bench.arrive(&busy(n)).err()).collect();
        assert_eq!(bench.send(&pod("quiet", "web")), (true, 100));
        assert!(matches!(bench.wait(waiting[7]).verdict, LimitVerdict::Refuse(_)));
        assert!(matches!(bench.wait(waiting[0]).verdict, LimitVerdict::Pass(_)));
    }
}

#[test]
fn a_rate_of_zero_stores_nothing_but_a_deletion() {
    let mut bench = Bench::new(&format!("key = '{KEY}'\nwrites_per_second = 0"));
    assert_eq!(bench.send(&write(KEY)), (false, 1000));
    assert_eq!(bench.second_of(&always(vec![put(KEY, br#"{"metadata":{"deletionTimestamp":"2026"}}"#)])), (true, 0));
}

#[test]
fn a_trial_learns_the_rate_and_the_burst_that_it_would_have_needed() {
    let mut bench = Bench::new(&format!("{TEN}\nmode = 'observe'"));
    for _ in 0..3 {
        (0..30).for_each(|_| assert_eq!(bench.send(&write(KEY)), (true, 0)));
        bench.now += Duration::from_secs(1);
    }
    let Demand { peak_writes_per_second, peak_burst, .. } = bench.limiter.demand["r"];
    assert_eq!((peak_writes_per_second, peak_burst), (30.0, 70.0));
}
