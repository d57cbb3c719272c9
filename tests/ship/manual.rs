//! The manual says what the program does: no setting, flag, metric or alert is missing, and no link is broken.

use std::collections::BTreeSet;

use crate::{LEVEE, alerts, files, read, source, text, write};

/// The table rows of a page that start with this name in backticks, under a heading that holds `section`.
fn rows<'a>(page: &'a str, section: &str, name: &str) -> Vec<&'a str> {
    let sections =
        page.split("\n#").filter(|text| text.lines().next().is_some_and(|heading| heading.contains(section)));
    let names_it = |row: &&str| row.split('|').nth(1).is_some_and(|cell| cell.contains(&format!("`{name}`")));
    sections.flat_map(str::lines).filter(names_it).collect()
}

async fn check(config: &str) -> lab::Output {
    let dir = lab::scratch();
    let file = dir.path().join("levee.toml");
    write(&file, config);
    lab::run(LEVEE, ["check", file.to_str().unwrap()]).await
}

/// levee lists the settings of a table when it meets an unknown one. `None` if `header` opens no table.
async fn settings(header: &str) -> Option<Vec<String>> {
    let error = check(&format!("{header}\nno_such_setting = 1")).await.stderr;
    let expected = error.split_once("unknown field `no_such_setting`")?.1.lines().next()?;
    Some(expected.split('`').skip(1).step_by(2).map(String::from).collect())
}

#[tokio::test]
async fn every_setting_is_in_the_reference() {
    let page = read(source("docs/configuration.md"));
    let mut tables = vec![(String::new(), "Top level".to_owned(), settings("").await.unwrap())];
    let mut documented = 0;
    while let Some((prefix, section, names)) = tables.pop() {
        'names: for name in names {
            for header in [format!("[{prefix}{name}]"), format!("[[{prefix}{name}]]")] {
                if let Some(names) = settings(&header).await {
                    tables.push((format!("{prefix}{name}."), format!("`{header}`"), names));
                    continue 'names;
                }
            }
            assert_eq!(rows(&page, &section, &name).len(), 1, "docs/configuration.md needs one row for {prefix}{name}");
            documented += 1;
        }
    }
    let listed = page
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once(" |"))
        .map(|(cell, _)| cell.split(", ").count());
    assert_eq!(listed.sum::<usize>(), documented, "docs/configuration.md has rows for settings that do not exist");
}

#[tokio::test]
async fn every_flag_is_named_after_its_setting() {
    let settings = settings("").await.unwrap();
    for command in ["serve", "watch"] {
        let help = lab::run(LEVEE, [command, "--help"]).await.success();
        let options = help.split_once("Options:").unwrap().1.split("\nExample").next().unwrap();
        let flags = options.lines().filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next());
        for flag in flags.filter(|flag| !["config", "history"].contains(flag)) {
            assert!(settings.contains(&flag.replace('-', "_")), "--{flag}");
        }
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("levee_") && !word.ends_with('_'))
        .map(|name| name.trim_end_matches("_bucket"))
        .collect()
}

#[test]
fn every_metric_is_in_the_reference() {
    let code =
        files(&source("src")).into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs"));
    let code: String = code.filter(|file| !file.ends_with("tests.rs")).map(read).collect();
    let page = read(source("docs/metrics.md"));
    let (exported, documented) = (metric_names(&code), metric_names(&page));
    assert_eq!(exported.symmetric_difference(&documented).collect::<Vec<_>>(), [] as [&&str; 0]);
    for file in ["config/alerts.yaml", "config/dashboard.json"] {
        assert!(metric_names(&read(source(file))).is_subset(&exported), "{file} uses a metric that levee lacks");
    }
}

/// Covers labels too, and names that the code builds from parts.
pub fn assert_scrape_is_documented(scrape: &str) {
    let page = read(source("docs/metrics.md"));
    for sample in lab::Metrics::parse(scrape.into()).samples {
        let family =
            ["_bucket", "_sum", "_count"].iter().find_map(|end| sample.name.strip_suffix(end)).unwrap_or(&sample.name);
        let row = rows(&page, "", family).pop().unwrap_or_else(|| panic!("docs/metrics.md lacks {family}"));
        for label in sample.labels.keys().filter(|label| *label != "le") {
            assert!(row.contains(&format!("`{label}`")), "docs/metrics.md lacks the label {label} of {family}");
        }
    }
}

fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()).collect()
}

fn pages() -> Vec<std::path::PathBuf> {
    let docs =
        files(&source("docs")).into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    docs.chain(files(&source("README.md"))).collect()
}

#[test]
fn every_alert_links_to_its_runbook_entry() {
    let anchors = anchors(&read(source("docs/metrics.md")));
    for alert in alerts() {
        let (entry, notes) = (text(&alert["alert"]).replace("Critical", ""), &alert["annotations"]);
        assert!(text(&notes["runbook_url"]).contains(&format!("/runbook?alert={entry}")), "{entry}");
        assert!(anchors.contains(&entry.to_lowercase()), "{entry}");
        assert!(text(&notes["description"]).contains("levee "), "{entry} gives no command");
    }
}

#[test]
fn links_lead_somewhere() {
    for page in pages() {
        let markdown = read(&page);
        for link in
            markdown.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let found =
                target.exists() && (anchor.is_empty() || anchors(&read(target)).iter().any(|known| known == anchor));
            assert!(found, "{}: {link}", page.display());
        }
    }
}

#[tokio::test]
async fn configurations_in_the_manual_are_valid() {
    for page in pages() {
        for block in read(&page).split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            let output = check(block).await;
            assert_eq!(output.code, Some(0), "{}: {}", page.display(), output.stderr);
        }
    }
}
