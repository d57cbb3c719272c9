//! The page in real Chromium, from a calm levee through a storm to a lost one.

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::Levee;
use serde_json::json;

use crate::LEVEE;
use crate::browser::{Browser, ENTER, ESCAPE, REMOTE_HOST, TAB};
use crate::storm::{FIELD, FOUGHT_OVER, HOSTILE_START, MISSING, Storm, WRITERS, is_plain_text};

const NEARLY_FULL: &str = "/kubernetes.io/ranges/serviceips";

#[tokio::test]
async fn the_page_takes_an_operator_from_a_storm_to_its_cause() {
    let (mut storm, browser) = tokio::join!(Storm::calm(), Browser::start());
    let home = format!("http://{}/", storm.levee.admin);
    browser.emulate(1280, "light").await;
    browser.open(&home).await;
    browser.expect("#findings", &["No open findings", "No writes seen", "--etcd-servers"]).await;
    browser.screenshot("empty").await;
    let mut etcd = storm.levee.client().await;
    etcd.put(format!("/registry/configmaps/default/{}-end", "long".repeat(60)), "{}", None).await.unwrap();
    browser.expect("#findings", &["has seen 1 write in"]).await;
    shows_a_long_key_whole(&browser).await;
    // 248 of 254 addresses, under a prefix that the quiet keys of the storm's cluster must not get.
    let bitmap = json!({"kind": "RangeAllocation", "range": "10.0.0.0/24", "data": BASE64_STANDARD.encode([0xff; 31])});
    etcd.put(NEARLY_FULL, bitmap.to_string(), None).await.unwrap();
    browser.expect(".range.open", &["nearly full", "6 left", "Full in about"]).await;

    let watcher = Levee::watch(LEVEE, &storm.etcd.url()).start().await;
    storm.rage().await;
    browser.until("!document.querySelector('.range.open').innerText.includes('Full in')").await;
    shows_the_storm_without_a_reload(&browser).await;
    fits_any_window_and_colour_scheme(&browser, "overview").await;
    works_by_keyboard(&browser).await;
    keeps_the_readers_place(&browser, &home).await;
    says_how_old_it_is(&browser).await;
    keeps_hostile_text_as_text(&browser).await;

    let loaded = browser.eval("performance.getEntriesByType('resource').map((entry) => entry.name)").await;
    let loaded = loaded.as_array().unwrap();
    assert!(loaded.len() > 10 && loaded.iter().all(|url| url.as_str().unwrap().starts_with(&home)), "{loaded:?}");
    assert_eq!(browser.complaints(), json!([]));

    copies_on_plain_http(&browser, &home.replace("127.0.0.1", REMOTE_HOST)).await;

    browser.open(&format!("http://{}/", watcher.admin)).await;
    let watched = browser.expect("main", &[FOUGHT_OVER, FIELD, "Cannot find", "outside the data path"]).await;
    assert!(!watched.contains("Misses/s"), "a watch sees no reads:\n{watched}");
    browser.screenshot("watch").await;

    browser.open(&format!("{home}#by=nonsense")).await;
    browser.expect("main", &["Cannot show this", "`by`"]).await;
    browser.open(&home).await;
    browser.expect("#findings", &[FOUGHT_OVER]).await;
    etcd.delete(NEARLY_FULL, None).await.unwrap();
    drop(etcd);
    storm.stop_clients().await;
    storm.levee.stop().await;
    browser.expect("#age:not([hidden])", &["Lost contact with levee", " s old, from "]).await;
    browser.expect("#findings", &[FOUGHT_OVER]).await;
    browser.screenshot("lost").await;
    storm.levee.restart().await;
    browser.expect("#findings", &["No open findings"]).await;
    browser.expect("#heat:has(.ended .strip rect)", &["Storms that have ended", FOUGHT_OVER, " UTC: "]).await;
    browser.screenshot("ended").await;
    assert_eq!(browser.eval("document.getElementById('age').hidden").await, true);
}

async fn shows_the_storm_without_a_reload(browser: &Browser) {
    browser.expect("main > section", &["Open findings", "fight", FOUGHT_OVER, FIELD, WRITERS[0], WRITERS[1]]).await;
    browser.expect("#heat .heat-row:has(.strip rect)", &[FOUGHT_OVER]).await;
    browser.expect("#top tbody tr:has(.spark path)", &[FOUGHT_OVER, "fight"]).await;
    browser
        .expect(
            ".range:not(.open):has(.map rect.allocated):has(.map rect.fill-0)",
            &["30000-32767", "of 2,768 ports", "took"],
        )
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

    browser.eval("document.getElementById('pause').focus()").await;
    browser.tab_to("top").await;
    browser.press([ENTER, TAB]).await;
    assert_eq!(browser.eval("document.activeElement.textContent").await, "keys", "the findings are skipped");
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
    browser.press("/svc/shop/quiet".chars().chain([ENTER])).await;
    browser.expect("h1", &["/registry/services/specs/shop/quiet"]).await;
    browser.press([ESCAPE]).await;
    browser.expect("#heat", &[]).await;
}

async fn shows_a_long_key_whole(browser: &Browser) {
    browser.expect("#heat .key", &["long-end"]).await;
    let cut = "[...document.querySelectorAll('.key')].filter((key) => key.scrollWidth > key.clientWidth).length";
    assert_eq!(browser.eval(cut).await, 0);
}

async fn keeps_the_readers_place(browser: &Browser, home: &str) {
    const TOP: &str = "Math.round(document.getElementById('top')?.getBoundingClientRect().top)";
    browser.emulate(360, "light").await;
    browser.open(&format!("{home}#by=bytes")).await;
    browser.until(&format!("scrollY > 0 && Math.abs({TOP}) < 100")).await;
    browser.eval("document.querySelector('#findings details').open = true").await;
    browser.tab_to(FOUGHT_OVER).await;
    browser.eval(&format!("scrollBy(0, {TOP} - 200)")).await;
    browser.press([ENTER]).await;
    browser.until("scrollY === 0 && document.querySelector('#changes') !== null").await;
    browser.eval("scrollTo(0, 300)").await;

    let as_it_was = format!(
        "Math.abs({TOP} - 200) < 2 && document.activeElement.matches('#top .key') \
         && document.querySelectorAll('details[open]').length === 1"
    );
    browser.eval("history.back()").await;
    browser.until(&as_it_was).await;
    browser.eval("history.forward()").await;
    browser.until("Math.abs(scrollY - 300) < 2 && document.querySelector('#changes') !== null").await;
    browser.eval("history.back()").await;
    browser.until(&as_it_was).await;

    // The next update takes away a row that levee does not list.
    browser.eval("document.activeElement.closest('tr').dataset.id = 'gone'").await;
    browser.until("document.activeElement.id === 'top'").await;
    browser.emulate(1280, "light").await;
}

async fn says_how_old_it_is(browser: &Browser) {
    const PAUSE: &str = "document.getElementById('pause').click()";
    browser.eval(PAUSE).await;
    let first = browser.expect("#age", &["Paused", " s old, from "]).await;
    lab::wait_until("it to age", async || browser.expect("#age", &["Paused"]).await != first).await;
    // levee goes on answering, but with figures from five minutes ago, when etcd was nearly full.
    let outdate = "window.json = Response.prototype.json; Response.prototype.json = async function () {
        const reply = await json.call(this);
        reply.status.time = new Date(Date.now() - 310e3).toISOString();
        reply.status.database.bytes = 0.9 * reply.status.database.quota_bytes;
        return reply;
    }";
    browser.eval(outdate).await;
    browser.eval(PAUSE).await;
    browser.expect("#age", &["Not up to date", "5 min old"]).await;
    browser.expect("#vitals", &["etcd is nearly full"]).await;
    browser.eval("Response.prototype.json = json").await;
    browser.until("document.getElementById('age').hidden").await;
}

async fn copies_on_plain_http(browser: &Browser, home: &str) {
    browser.open(&format!("{home}#key={FOUGHT_OVER}")).await;
    browser.expect("main", &["[[limits.rule]]", "levee brake ", "kubectl get "]).await;
    assert_eq!(browser.eval("isSecureContext").await, false);
    let texts = browser.eval("[...document.querySelectorAll('pre')].map((pre) => pre.textContent)").await;
    for (index, text) in texts.as_array().unwrap().iter().enumerate() {
        browser.eval(&format!("document.querySelectorAll('pre + button')[{index}].focus()")).await;
        browser.press([ENTER]).await;
        browser.expect("#toast", &["Copied"]).await;
        assert_eq!(browser.clipboard().await, *text);
    }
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
