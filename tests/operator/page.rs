//! The page in real Chromium, from a calm levee through a storm to a lost one.

use lab::Levee;
use serde_json::json;

use crate::LEVEE;
use crate::browser::{Browser, ENTER, ESCAPE};
use crate::storm::{FIELD, FOUGHT_OVER, HOSTILE_START, MISSING, Storm, WRITERS, is_plain_text};

#[tokio::test]
async fn the_page_takes_an_operator_from_a_storm_to_its_cause() {
    let (mut storm, browser) = tokio::join!(Storm::calm(), Browser::start());
    let home = format!("http://{}/", storm.levee.admin);
    browser.emulate(1280, "light").await;
    browser.open(&home).await;
    browser.expect("#findings", &["No open findings", "No writes seen", "--etcd-servers"]).await;
    browser.screenshot("empty").await;

    let watcher = Levee::watch(LEVEE, &storm.etcd.url()).start().await;
    storm.rage().await;
    shows_the_storm_without_a_reload(&browser).await;
    fits_any_window_and_colour_scheme(&browser, "overview").await;
    works_by_keyboard(&browser).await;
    keeps_hostile_text_as_text(&browser).await;

    let loaded = browser.eval("performance.getEntriesByType('resource').map((entry) => entry.name)").await;
    let loaded = loaded.as_array().unwrap();
    assert!(loaded.len() > 10 && loaded.iter().all(|url| url.as_str().unwrap().starts_with(&home)), "{loaded:?}");
    assert_eq!(browser.complaints(), json!([]));

    browser.open(&format!("http://{}/", watcher.admin)).await;
    let watched = browser.expect("main", &[FOUGHT_OVER, FIELD, "Cannot find", "outside the data path"]).await;
    assert!(!watched.contains("Misses/s"), "a watch sees no reads:\n{watched}");
    browser.screenshot("watch").await;

    browser.open(&format!("{home}#by=nonsense")).await;
    browser.expect("main", &["Cannot show this", "`by`"]).await;
    browser.open(&home).await;
    browser.expect("#findings", &[FOUGHT_OVER]).await;
    storm.stop_clients().await;
    storm.levee.stop().await;
    browser.expect("#lost:not([hidden])", &["Lost contact with levee"]).await;
    browser.expect("#findings", &[FOUGHT_OVER]).await;
    browser.screenshot("lost").await;
    storm.levee.restart().await;
    browser.expect("#findings", &["No open findings"]).await;
    browser.expect("#heat:has(.ended .strip rect)", &["Storms that have ended", FOUGHT_OVER, " UTC: "]).await;
    browser.screenshot("ended").await;
    assert_eq!(browser.eval("document.getElementById('lost').hidden").await, true);
}

async fn shows_the_storm_without_a_reload(browser: &Browser) {
    browser.expect("main > section", &["Open findings", "fight", FOUGHT_OVER, FIELD, WRITERS[0], WRITERS[1]]).await;
    browser.expect("#heat .heat-row:has(.strip rect)", &[FOUGHT_OVER]).await;
    browser.expect("#top tbody tr:has(.spark path)", &[FOUGHT_OVER, "fight"]).await;
    browser
        .expect(".range:has(.map rect.allocated):has(.map rect.fill-0)", &["30000-32767", "of 2,768 ports", "took"])
        .await;
    browser.expect("#limits", &["Rule widgets", "Would ", FOUGHT_OVER, "The shield", "Would save"]).await;
}

async fn fits_any_window_and_colour_scheme(browser: &Browser, name: &str) {
    for (width, scheme) in [(360, "light"), (1280, "dark"), (1280, "light")] {
        browser.emulate(width, scheme).await;
        let overflow =
            browser.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth").await;
        assert_eq!(overflow, 0, "{name} at {width} pixels");
        let red = browser.eval(r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0])").await;
        assert_eq!(red.as_u64().unwrap() < 128, scheme == "dark");
        browser.screenshot(&format!("{name}-{width}-{scheme}")).await;
    }
}

async fn works_by_keyboard(browser: &Browser) {
    browser.tab_to("What to do").await;
    browser.press([ENTER]).await;
    let before = browser.expect("#ranges", &[]).await;
    lab::wait_until("an update", async || browser.expect("#ranges", &[]).await != before).await;
    let focused = browser.eval("[document.activeElement.textContent, document.activeElement.parentElement.open]").await;
    assert_eq!(focused, json!(["What to do", true]));

    browser.tab_to("Misses/s").await;
    browser.press([ENTER]).await;
    browser.expect("#top tbody tr", &[MISSING]).await;
    browser.tab_to(FOUGHT_OVER).await;
    browser.press([ENTER]).await;
    browser.expect("#changes", &[FIELD, WRITERS[0], WRITERS[1]]).await;

    let own_url = browser.eval("location.href").await;
    browser.open(own_url.as_str().unwrap()).await;
    browser.expect("main", &[FOUGHT_OVER, "The object blue", "[[limits.rule]]", "Recent changes"]).await;
    fits_any_window_and_colour_scheme(browser, "key").await;
    browser.press([ESCAPE]).await;
    browser.expect("#heat", &[]).await;
    browser.press("/node/10.0.0.11".chars().chain([ENTER])).await;
    browser.expect("h1", &[MISSING]).await;
    browser.press([ESCAPE]).await;
    browser.expect("#heat", &[]).await;
}

async fn keeps_hostile_text_as_text(browser: &Browser) {
    for (selector, view) in [("#findings", "overview"), ("#changes", "hostile")] {
        let text = browser.expect(selector, &[HOSTILE_START]).await;
        assert!(text.matches(HOSTILE_START).count() >= 3 && is_plain_text(&text.replace('\t', " ")), "{text}");
        assert_eq!(browser.eval("document.querySelectorAll('main img, #injected').length").await, 0, "{view}");
        browser.eval("[...document.links].find((link) => link.textContent.includes('injected'))?.click()").await;
    }
    fits_any_window_and_colour_scheme(browser, "hostile").await;
}
