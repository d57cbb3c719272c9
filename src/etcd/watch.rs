//! watch
pub(crate) async fn run(
    _: super::Etcd,
    _: crate::config::Live,
    _: crate::analysis::Analysis,
    _: crate::observation::Observations,
    _: crate::telemetry::Traffic,
    _: bool,
) {
}
