//! The tower stack that every gRPC call goes through, built once for each connection.

use tower::ServiceBuilder;

use super::admit::AdmitLayer;
use super::exchange::CallService;
use super::forward::{Forward, ForwardState};
use super::shield::ShieldLayer;
use super::state::{Parts, Proxy};
use super::upstream::Upstream;
use crate::net::WriterHandle;

pub(super) fn build(proxy: &Proxy, etcd: Upstream, client_socket: WriterHandle) -> impl CallService + use<> {
    let Parts { config, cluster, gate, .. } = &proxy.parts;
    let (swaps, sender) = (proxy.swaps.clone(), etcd.sender.clone());
    let (stalls, ending) = (proxy.stalls.clone(), proxy.ending.clone());
    ServiceBuilder::new()
        // First, because the other layers need the parsed request, and the writes that they stop must be counted too.
        .layer(proxy.inspect.clone())
        // Before the shield, because a swap can go stale while a rule holds it, and its rivals must not wait that long.
        .layer(AdmitLayer { gate: gate.clone(), cluster: cluster.clone() })
        // Last, so that it judges a swap by the newest revision known when the swap would be sent.
        .layer(ShieldLayer { swaps, config: config.clone(), cluster: cluster.clone(), etcd: sender })
        .service(Forward(ForwardState { etcd, client_socket, stalls, ending }.into()))
}
