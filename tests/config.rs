//! Flags, the environment and the file, as an operator gets them right and wrong.

use lab::{Etcd, Levee, Output};

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

async fn with_file(text: impl AsRef<[u8]>, args: &[&str]) -> Output {
    let dir = lab::scratch();
    let path = dir.path().join("levee.toml");
    std::fs::write(&path, text).unwrap();
    lab::run(LEVEE, args.iter().copied().chain(path.to_str())).await
}

#[tokio::test]
async fn the_first_format_still_means_what_it_did() {
    let said = with_file(include_str!("samples/config-1.toml"), &["check"]).await.success();
    assert_eq!(
        said.lines().skip(1).collect::<Vec<_>>(),
        [
            "Rule \"configmaps\" (enforce) limits writes to configmaps to 10 writes/s (burst 10) per key; \
             a write past that is held up to 1s, then refused.",
            "Rule \"reports\" (observe) would limit creates to keys under /registry/example.io/ in namespace audit to \
             1.0 MiB/s (burst 4.0 KiB) per namespace while etcd is over 80% full; a write past that would be refused at once.",
            "Rule \"allocator\" (enforce) limits writes to the key /registry/ranges/serviceips, protected keys and deletes \
             included, to 0.5 writes/s per key; a write past that is held up to 50ms, then forwarded.",
            "Rule \"useless\" (enforce) limits writes to leases to 1 write/s per key; \
             a write past that is held up to 1s, then refused.",
            "  warning: rule \"useless\" can never match: all that it names is protected, \
             and it lacks include_protected = true.",
            "The shield is on.",
        ]
    );
}

#[tokio::test]
async fn printed_settings_read_back_the_same() {
    let printed = with_file(include_str!("samples/config-1.toml"), &["check", "--print"]).await.success();
    assert!(printed.contains("etcd_quota_bytes = 8589934592"), "{printed}");
    assert_eq!(with_file(&printed, &["check", "--print"]).await.success(), printed);
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("# Jürgen's\n{}", include_str!("samples/config-1.toml"));
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let expected = with_file(&clean, &["check", "--print"]).await.success();
    for saved in [
        windows.as_bytes().to_vec(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        clean.chars().map(|latin1| latin1 as u8).collect(),
    ] {
        assert_eq!(with_file(saved, &["check", "--print"]).await.success(), expected);
    }
    let in_a_value = with_file(b"# J\xfcrgen\nprefixes = ['/j\xfcrgen']", &["check"]).await;
    assert!(in_a_value.stderr.contains("levee.toml:2: not valid text: expected UTF-8"), "{in_a_value:?}");
}

#[tokio::test]
async fn a_file_past_a_limit_is_refused() {
    let endless = lab::run(LEVEE, ["check", "/dev/zero"]).await;
    assert!(endless.code == Some(2) && endless.stderr.contains("over the limit of 1 MiB"), "{endless:?}");
    with_file("#".repeat(1 << 20), &["check"]).await.success();
    let deep = |step: &str| step.repeat(200_000);
    for text in [
        format!("a = {}", deep("[")),
        format!("a = {}", deep("{a=")),
        format!("{}a = 1", deep("a.")),
        format!("[{}a]", deep("a.")),
    ] {
        let Output { code, stderr, .. } = with_file(text, &["check"]).await;
        assert!(code == Some(2) && stderr.contains("recurs") && stderr.len() < 300, "{code:?} {stderr:.300}");
    }
}

#[tokio::test]
async fn an_error_quotes_no_password() {
    for text in [
        "root:Hunter2",
        "Hunter2==",
        "password = 'Hunter2'",
        "etcd = 'https://root:Hunter2@etcd:2379'",
        "admin_hosts = 'root:Hunter2'",
        "key_labels = \"a\\\", expected Hunter2\"",
    ] {
        let Output { code, stderr, .. } = with_file(text, &["check"]).await;
        assert!(code == Some(2) && stderr.contains("levee.toml:1: ") && !stderr.contains("Hunter2"), "{stderr}");
    }
}

#[tokio::test]
async fn a_wrong_setting_or_flag_exits_2_and_says_what_was_expected() {
    let wrong = "[limits]\n\nmode = 'on'";
    for command in [["check"].as_slice(), &["serve", "--config"], &["watch", "--config"]] {
        let Output { code, stderr, .. } = with_file(wrong, command).await;
        assert_eq!(code, Some(2));
        assert!(
            stderr.ends_with("levee.toml:3: limits.mode: unknown variant `on`, expected `observe` or `enforce`\n"),
            "{stderr}"
        );
    }
    for (flags, expected) in [
        ("--etcd localhost:2379", "expected a URL"),
        ("--listen 23790", "expected host:port"),
        ("--audit-level some", "none, notable, all"),
        ("--config /nowhere.toml", "/nowhere.toml: cannot read it"),
        ("--cert-file a", "expected both or neither"),
        ("--cert-file /nowhere.crt --key-file b", "--cert-file /nowhere.crt: cannot read it"),
        ("--etcd https://127.0.0.1:1", "--etcd-cafile"),
    ] {
        let Output { code, stderr, .. } = lab::run(LEVEE, ["serve"].into_iter().chain(flags.split(' '))).await;
        assert!(code == Some(2) && stderr.contains(expected), "{flags}: {code:?} {stderr}");
    }
}

#[tokio::test]
async fn a_port_in_use_or_an_unreachable_etcd_is_named_in_one_line() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let nobody = format!("http://127.0.0.1:{}", lab::free_port());
    for flag in ["--listen", "--admin", "--metrics"] {
        let levee = Levee::serve(LEVEE, &nobody).flags([flag, &taken]).spawn();
        assert_eq!(levee.process.exited().await.code(), Some(1));
        let named: Vec<_> = levee.log().lines().filter(|line| line.contains(&taken)).map(String::from).collect();
        assert!(named.len() == 1 && named[0].contains("in use"), "{}", levee.log());
    }

    let levee = Levee::serve(LEVEE, &nobody).spawn();
    levee.logged(&format!("etcd at {nobody} is unreachable: Connection refused")).await;
    lab::wait_until("liveness", async || levee.get("/livez").await.is_some_and(|(status, _)| status == 200)).await;
    assert_eq!(levee.get("/readyz").await, Some((503, "no etcd member answers\n".into())));
    let second = Levee::serve(LEVEE, &nobody).flags(["--listen", &levee.listen]).spawn();
    assert_eq!(second.process.exited().await.code(), Some(1), "the port is taken even while it is not open");
}

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let etcd = Etcd::start().await;
    let in_file = || Levee::serve(LEVEE, &etcd.url()).config("prefixes = ['/file']");
    let in_environment = || in_file().env("LEVEE_PREFIXES", "/environment");
    let by_flag = in_environment().flags(["--prefixes", "/flag"]);
    for (levee, winner) in [(in_file(), "file"), (in_environment(), "environment"), (by_flag, "flag")] {
        let levee = levee.start().await;
        for prefix in ["file", "environment", "flag"] {
            levee.client().await.put(format!("/{prefix}/{prefix}s/name"), "", None).await.unwrap();
        }
        let metrics = levee.metrics().await;
        let writes = |resource: &str| metrics.sum("levee_writes_total", &[("resource", resource)]);
        assert_eq!((writes(&format!("{winner}s")), writes("other")), (1.0, 2.0), "{winner}");
    }
}

#[tokio::test]
async fn of_a_repeated_flag_the_last_holds() {
    let etcd = Etcd::start().await;
    let flags = ["--audit-level=none", "--audit-level=all"];
    let levee = Levee::serve(env!("CARGO_BIN_EXE_levee"), &etcd.url()).flags(flags).start().await;
    levee.client().await.put("a", "1", None).await.unwrap();
    levee.stop().await;
    assert_eq!(levee.audited_writes("a").len(), 1);
}
