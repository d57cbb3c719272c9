//! follow
pub(crate) async fn run(_: super::Etcd, _: crate::analysis::Analysis, _: crate::observation::Observations) {}
