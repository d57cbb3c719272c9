//! A network and a `/run` of a test's own, for levee's default addresses.

use std::process::Command;

use rustix::net::{AddressFamily, SendFlags, SocketType};

/// Holds the user id outside.
const INSIDE: &str = "LEVEE_LAB_ISOLATED";

/// Runs the test of this full name again in new namespaces. True there, and false here once it has passed there.
pub async fn isolated(test: &str) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        crate::run("mount", ["-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"]).await.success();
        raise_loopback();
        return true;
    }
    // There is no network inside to install them from.
    ["etcd-3.5", "etcdctl-3.5", "kubeadm"].into_iter().for_each(|tool| _ = crate::program(tool));
    let (mut command, user, dir) = (Command::new("unshare"), rustix::process::geteuid(), crate::scratch());
    command.args((!user.is_root()).then_some("--map-root-user")).args(["--net", "--mount"]);
    command.arg(std::env::current_exe().expect("this program")).args(["--exact", test]);
    let inside = crate::Process::spawn(command.env(INSIDE, user.as_raw().to_string()), &dir.path().join("log"));
    let status = crate::wait_for_within(crate::PATIENCE * 6, test, async || inside.status()).await;
    assert!(status.success() && inside.log().contains(" 1 passed"), "{}", inside.log());
    false
}

/// Whether an isolated test can become another user, which takes the real root.
pub fn can_switch_user() -> bool {
    std::env::var(INSIDE).is_ok_and(|user| user == "0")
}

/// `ip link set lo up`, for a machine without iproute2.
fn raise_loopback() {
    let (length, new_link, request, loopback, up) = (32_u32, 16_u16, 1_u16, 1_u32, 1_u32);
    let header = [&length.to_ne_bytes()[..], &new_link.to_ne_bytes(), &request.to_ne_bytes(), &[0; 8]].concat();
    let link = [0, loopback, up, up].map(u32::to_ne_bytes).concat();
    let netlink = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None).expect("a netlink socket");
    rustix::net::send(netlink, &[header, link].concat(), SendFlags::empty()).expect("a request to the kernel");
}
