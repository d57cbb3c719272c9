//! The picture of what holds etcd's space.

use lab::{Etcd, Levee};

use crate::LEVEE;
use crate::browser::Browser;

#[tokio::test]
async fn the_page_draws_the_survey_and_names_stay_text() {
    let (etcd, browser) = tokio::join!(Etcd::start(), Browser::start());
    let mut client = etcd.client().await;
    for (key, bytes) in [("pods/<b>shop/a", 400_000), ("secrets/team/a", 900_000), ("secrets/team/a", 100_000)] {
        client.put(format!("/registry/{key}"), vec![b'x'; bytes], None).await.unwrap();
    }
    let levee = Levee::watch(LEVEE, &etcd.url()).config("survey.interval = '1h'").start().await;
    browser.open(&format!("http://{}/", levee.admin)).await;
    browser.expect("main", &["What holds the space", "390.6 KiB in 1", "<b>shop", "freed by compacting"]).await;
    let widths = "[...document.querySelectorAll('#space .card .fill-3')].map((bar) => bar.getAttribute('width'))";
    assert_eq!(browser.eval(widths).await, serde_json::json!(["100%", "25%", "100%", "25%"]));
    browser.screenshot("space").await;
}
