use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, Txn, TxnOp};

use super::*;

const WINDOW: Duration = Duration::from_secs(30);

/// Writes through `levee` for ever, as an apiserver does: to one key, or to a new key each time.
async fn write(levee: &Levee, index: usize, creates: bool) {
    let mut client = levee.client().await;
    for turn in 0.. {
        let name = if creates { format!("{index}-{turn}") } else { "hot".into() };
        let key = format!("/registry/configmaps/team/{name}");
        let revision = client.get(&*key, None).await.unwrap().kvs().first().map_or(0, |kv| kv.mod_revision());
        let unchanged = Compare::mod_revision(&*key, CompareOp::Equal, revision);
        _ = client.txn(Txn::new().when([unchanged]).and_then([TxnOp::put(key, turn.to_string(), None)])).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The rate is the rule's doing, not the machine's: the writers offer many times as much.
async fn commits_per_second(rule: &str, creates: bool) -> f64 {
    let etcd = Etcd::start().await;
    let config = format!("[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'ten'\nwrites_per_second = 10\n{rule}");
    let levees = three_sidecars(&etcd, &config).await;
    let measure = async {
        let mut client = etcd.client().await;
        let mut revision = async || client.get("none", None).await.unwrap().header().unwrap().revision();
        wait_until("the burst to be spent", async || revision().await > 100).await;
        let (first, start) = (revision().await, Instant::now());
        tokio::time::sleep(WINDOW).await;
        (revision().await - first) as f64 / start.elapsed().as_secs_f64()
    };
    let rate = tokio::select! {
        _ = join_all(levees.iter().enumerate().map(|(index, levee)| write(levee, index, creates))) => unreachable!(),
        rate = measure => rate,
    };
    for levee in &levees {
        let own = levee.metrics().await.sum("levee_writes_total", &[("outcome", "committed")]);
        assert!(own >= 15.0, "{rule}: one levee committed only {own}");
    }
    rate
}

#[tokio::test]
async fn every_kind_of_budget_holds_for_three_levees_together() {
    let _alone = lab::alone().await;
    let cases = [
        ("resource = 'configmaps'\nper = 'key'", false),
        ("resource = 'configmaps'\nper = 'key'\nburst = 1", false),
        ("resource = 'configmaps'\nper = 'namespace'", true),
        ("resource = 'configmaps'\nper = 'namespace'\nburst = 1", true),
        ("resource = 'configmaps'\nper = 'resource'\noperations = ['create']", true),
    ];
    let rates = join_all(cases.map(|(rule, creates)| commits_per_second(rule, creates))).await;
    assert!(rates.iter().all(|rate| (7.0..=13.0).contains(rate)), "{rates:?}");
}
