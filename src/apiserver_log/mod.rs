//! Follows kube-apiserver's audit log.
